// Every page and every action, on one busy machine. The tests follow one another.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, before, describe, test } from "node:test";
import { check, launch, open, visit } from "./browser.mjs";
import { Machine } from "./machine.mjs";
import { busyMachine } from "./scene.mjs";

const MARKUP = ' <img src=x onerror="alert(1)">';

describe("a busy machine", () => {
  const machine = new Machine(8);
  let scene, browser, page, url;
  before(async () => {
    scene = await busyMachine(machine, MARKUP);
    browser = await launch();
    url = await machine.web();
    page = await open(browser, url, { timezoneId: "Asia/Kolkata" });
  });
  after(async () => {
    await browser?.close();
    await (scene ?? machine).close();
  });

  const shows = (selector, hasText, where = page) =>
    where.locator(selector, { hasText }).first().waitFor();
  const press = (name, where = page) => where.getByRole("button", { name, exact: true }).click();

  test("the overview says what is free, who has the rest, who waits and what is wrong", async () => {
    await shows("h1", "2 of 8 GPUs are free");
    await shows(".detail", "ann has 2");
    await shows(".tile", /GPU:0.*leased.*ann until.*fine-tuning <img src=x.*97%/);
    await shows(".tile", /GPU:4.*occupied.*sleep 600, with no lease/);
    await shows(".tile", /GPU:5.*faulty.*load \?memory \?\/8 GiB\?$/);
    await shows("tr", /cygpu:0.*leased to ann/);
    await shows("tr", /danaa job.*GPU:2/);
    await shows(".findings li", /error.*GPU:5.*Fix:/);
    assert.equal(await page.locator("main img").count(), 0);
    assert.doesNotMatch(page.url(), /token/);
    await check(page);
    machine.set({ UTILIZATION: "0:12" });
    await shows(".tile", /GPU:0.*load 12%/);
  });

  test("a device has its history, processes, errors and links", async () => {
    await page.locator(".tile", { hasText: "GPU:4" }).press("Enter");
    await shows("h1", "GPU:4");
    await shows("tr", /unleased.*sleep 600/);
    await shows(".facts", /Direct copies toGPU:5/);
    machine.set({ XIDS: "4:31" });
    await shows(".facts", /Xid errors1Last Xid31/);
    for (const [period, since] of [
      ["Day", "1d"],
      ["Month", "30d"],
      ["Hour", "1h"],
    ]) {
      await Promise.all([
        page.waitForResponse((it) => it.url().endsWith(`since=${since}`)),
        press(period),
      ]);
      await shows("figcaption", /Temperature mean \d+ °C/);
    }
    await check(page);
    await visit(page, "device?name=/device:GPU:5");
    await shows(".figures", /Loadunknown/);
  });

  test("an admin drains and undrains a GPU, by keyboard and after a question", async () => {
    await visit(page, "device?name=/device:GPU:7");
    const drain = page.getByRole("button", { name: "Drain GPU:7" });
    await drain.press("Enter");
    await shows("dialog", "Drain GPU:7?");
    await check(page);
    await page.keyboard.press("Escape");
    await page.locator("dialog").waitFor({ state: "detached" });
    assert.equal((await machine.json("devices")).devices[7].state, "idle");
    await page.keyboard.press("Enter");
    await shows("dialog", "Drain GPU:7?");
    await page.keyboard.type("new fan\n");
    await shows(".detail", /draining.*new fan/);
    await press("Undrain GPU:7");
    await press("Undrain the GPU");
    await shows(".detail", "free");
  });

  test("jobs are found by words, state and owner", async () => {
    await visit(page, "jobs");
    await shows("tr", scene.ownJob);
    await check(page);
    const onlyJob = async (id) => {
      await page.locator("tbody tr:only-child", { hasText: id }).waitFor();
    };
    await page.getByRole("searchbox").fill("gpu:7 DONE");
    await onlyJob(scene.ownJob);
    await page.getByRole("searchbox").fill("");
    await press("Waiting");
    await onlyJob(scene.waitingJob);
    await press("Mine");
    await shows(".empty", "No job matches");
  });

  test("its owner sees a job's graph, reasons, timeline and predictions", async () => {
    await visit(page, `job?id=${scene.ownJob}`);
    await page.locator(".graph-node", { hasText: "right/out" }).click();
    await shows(".inspector", /right\/out.*pinned.*GPU:7.*from GPU:7 to host/i);
    const fills = await page.evaluate(`[...document.querySelectorAll(".graph-node .box")]
      .map((box) => getComputedStyle(box).fill)`);
    assert.deepEqual([fills.length, new Set(fills).size], [12, 3]);
    await page.keyboard.press("ArrowRight");
    await shows(".inspector h3", `${MARKUP}sum`);
    await shows(".track", /GPU:6 compute/);
    await page.locator(".track", { hasText: "GPU:7 download" }).locator(".runs").click();
    await shows(".picked", /copy right\/out on GPU:7 took .* predicted. It copied 1 MiB/);
    await shows("tr", /^CPU:0[\d.]+ .?s[\d.,]+ .?s/);
    await shows("tr", /^GPU:6[\d.]+ .?s[\d.,]+ .?s[\d.,]+×/);
    assert.equal(await page.locator("main img").count(), 0);
    await check(page);
  });

  test("others see only its figures, and what their role allows", async () => {
    const danas = await open(
      browser,
      `${await machine.web(...scene.asDana)}#/job?id=${scene.ownJob}`,
    );
    await shows(".empty", "Only a job’s owner sees", danas);
    await visit(danas, `job?id=${scene.waitingJob}`);
    await shows(".graph-node", "left/dense", danas);
    await visit(danas, "leases");
    await shows("tr", "notebook", danas);
    assert.equal(await danas.locator("main button").count(), 0);
    assert.deepEqual(danas.problems, []);
    await danas.close();

    const viewers = await open(browser, await machine.web("--read-only"));
    await shows(".who", "read-only", viewers);
    for (const route of [
      "",
      "device?name=/device:GPU:0",
      "jobs",
      "leases",
      "queue",
      "calendar",
      "models",
    ]) {
      await visit(viewers, route);
      const actions = viewers.getByRole("button", { name: /^(Cancel |Release|Drain|Book)/ });
      assert.equal(await actions.count(), 0, route);
      assert.doesNotMatch(await viewers.locator("main").innerText(), /sleep 600|permitted|rights/i);
    }
    await shows("h2", "ranker", viewers);
    assert.deepEqual(viewers.problems, []);
    await viewers.close();
  });

  test("an admin is told whose job or lease it is, before ending it", async () => {
    await visit(page, `job?id=${scene.waitingJob}`);
    await shows(".empty", "Only a job’s owner sees");
    await press(`Cancel job ${scene.waitingJob}`);
    await shows("dialog", "It belongs to dana, and not to you.");
    await press("Cancel the job");
    await shows(".detail", "cancelled");

    await visit(page, "leases");
    await shows("tr", /#\d+cy/);
    await check(page);
    const row = page.locator("tr", { hasText: "notebook" });
    await row.getByRole("button").click();
    await shows("dialog", "It belongs to bo");
    await press("Release the lease");
    await row.waitFor({ state: "detached" });
    assert.equal((await machine.json("devices")).devices[2].state, "idle");
  });

  test("the queue shows commands, and cancels one", async () => {
    await visit(page, "queue");
    await shows("tr", /running.*seed-1 sleep 600.*GPU:3/);
    await check(page);
    await press(`Cancel command ${scene.commands[1]}`);
    await press("Cancel the command");
    await shows("tr", /cancelled.*seed-2/);
  });

  test("the calendar books in the browser's time zone, and explains a refusal", async () => {
    await visit(page, "calendar");
    await shows(".slot.booked", "bo paper deadline");
    await check(page);
    const day = new Date(Date.now() + 4 * 86_400_000).toISOString().slice(0, 10);
    await press("Book GPUs");
    await page.getByLabel("From", { exact: true }).fill(`${day}T15:30`);
    await page.getByLabel("Purpose").fill("class");
    await page.getByLabel("For", { exact: true }).fill("a while");
    await press("Book");
    await shows("dialog [role=alert]", "a while");
    await check(page);
    await page.getByLabel("For", { exact: true }).fill("3h");
    await press("Book");
    await shows(".slot.booked", "class");
    const made = (await machine.json("lease", "list")).leases.find((it) => it.purpose === "class");
    assert.deepEqual([made.start_time, made.expire_time], [`${day}T10:00:00Z`, `${day}T13:00:00Z`]);
    await press(`Cancel booking ${made.id}`);
    await press("Cancel the booking");
    await page.locator(".slot", { hasText: "class" }).waitFor({ state: "detached" });
  });

  test("models have their versions, replicas, rates, batches and latency", async () => {
    await visit(page, "models");
    const cell = (title) => `tr:has-text("current") td[data-title="${title}"]`;
    await shows(cell("Version"), "2");
    await shows(cell("Calls/s"), /^0$/);
    await machine.cli(...scene.modelCall);
    await shows(cell("Calls"), /^2$/);
    await shows(cell("Calls/s"), /^0\.\d+$/);
    await shows(cell("Replicas"), "CPU:0");
    await shows(cell("Rows a batch"), /1$/);
    await shows(cell("Median"), /≤ [\d.]+ .?s/);
    await check(page);
  });

  test("usage sets leased against used, and its CSV is the command's", async () => {
    await visit(page, "usage");
    await shows('tr:has-text("ann") td[data-title="Share used"]', /\d+%/);
    await check(page);
    const [download] = await Promise.all([page.waitForEvent("download"), press("Download CSV")]);
    const lines = (await readFile(await download.path(), "utf8")).split("\n");
    assert.equal(lines[0], (await machine.cli("usage", "--csv")).split("\n")[0]);
    assert.ok(lines.some((it) => it.startsWith("ann,")));
  });

  test("the theme and the token outlast a reload, and there is no data without the token", async () => {
    await press("Theme: auto");
    await press("Theme: light");
    await page.reload();
    await shows("html[data-theme=dark] h1", "Usage");
    assert.deepEqual(page.problems, []);
    const strangers = await open(browser, new URL(url).origin);
    await shows("h1", "This page needs its token", strangers);
    await check(strangers);
  });
});
