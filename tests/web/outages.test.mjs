// An empty machine, restarts, a cluster of two, and a large graph.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { check, launch, open, visit } from "./browser.mjs";
import { Machine } from "./machine.mjs";
import { longChain } from "./scene.mjs";

describe("two machines", () => {
  const [one, other] = [new Machine(1), new Machine(15, "--emulate-gpus", "48")];
  let browser, page;
  before(async () => {
    await Promise.all([one.start(), other.start()]);
    browser = await launch();
  });
  after(async () => {
    await browser?.close();
    await Promise.all([one.close(), other.close()]);
  });

  const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  const gone = (selector) => page.locator(selector).waitFor({ state: "detached" });
  const tokenFile = ["--token-file", `${one.folder}/web-token`];

  test("empty pages say how to get started", async () => {
    page = await open(browser, await one.web(...tokenFile));
    const commands = {
      jobs: "gpuyard run",
      leases: "gpuyard lease run",
      queue: "gpuyard queue add",
      calendar: "gpuyard lease acquire --at",
      models: "gpuyard models publish",
      usage: "gpuyard lease run",
    };
    for (const [route, command] of Object.entries(commands)) {
      await visit(page, route);
      await shows(".empty code", command);
    }
    await check(page);
  });

  test("a lost server is shown, and recovered from without a reload", async () => {
    await visit(page, "");
    await shows("h1", "The GPU is free");
    await one.stop("SIGKILL");
    await shows("[role=alert]", /connection is lost.*What you see is from/);
    await shows("h1", "The GPU is free");
    await check(page);
    await one.start();
    await one.cli("lease", "acquire", "--owner", "ann");
    await shows("h1", "The GPU is leased");
    await gone("[role=alert]");
    assert.deepEqual(page.problems, []);
  });

  test("so is a lost `gpuyard web`", async () => {
    await one.stopWeb();
    await shows("[role=alert]", "gpuyard web does not answer");
    await one.web(...tokenFile, "--listen", new URL(page.url()).host);
    await gone("[role=alert]");
    // The browser itself logs each connection that fails.
    assert.deepEqual(
      page.problems.filter((it) => !/net::ERR_(CONNECTION|EMPTY)/.test(it)),
      [],
    );
    await page.close();
  });

  test("a cluster of 64 GPUs is one pool", async () => {
    page = await open(browser, await one.web("--address", `${one.address},${other.address}`));
    await shows("h1", "63 of 64 GPUs are free");
    await shows(".tile", /0\/GPU:0.*leased.*ann/);
    await check(page);
    await page.locator(".tile", { hasText: "1/GPU:3" }).first().click();
    await shows("figcaption", /Temperature mean/);
    await page.getByRole("button", { name: "Drain 1/GPU:3" }).click();
    await page.getByRole("button", { name: "Drain the GPU" }).click();
    await shows(".detail", "draining");
    assert.equal((await other.json("devices")).devices[3].state, "draining");
    await visit(page, "queue");
    await shows(".empty", "Each machine has a queue of its own");
  });

  test("a job of 10,000 nodes can be searched and walked", async () => {
    const graph = other.write("long.json", longChain(10_000, ["/gpu:15", "/gpu:16", "/cpu:0"]));
    const { job_id, placement } = await other.json("run", graph);
    await visit(page, `job?id=${job_id}`);
    await shows(".node-map", /1\/GPU:15 3,500/);
    await page.getByRole("searchbox").fill("n8760");
    await page.getByRole("button", { name: "n8760", exact: true }).click();
    await shows(".inspector h3", "n8760");
    await shows(".inspector .reason", placement[8760].reason);
    await shows(".graph-node", "n8753");
    await page.getByRole("slider").press("End");
    await shows(".graph-node.selected", "n9999");
    const elements = await page.locator("main *").count();
    assert.ok(elements < 1000, `the page has ${elements} elements`);
    await check(page);
  });

  test("a lost node is named, and the rest go on", async () => {
    await visit(page, "");
    await other.stop("SIGKILL");
    await shows("[role=alert]", "Node 1");
    await shows("h1", "The GPU is leased");
    await other.start();
    await shows("h1", "62 of 64 GPUs are free");
    await gone("[role=alert]");
    assert.deepEqual(page.problems, []);
  });
});
