// Saves pictures of every page, wide and narrow and in both themes, or the one in the manual:
//
//   node tests/web/screenshots.mjs FOLDER [NAME...]
//   node tests/web/screenshots.mjs --readme
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { launch, NARROW, open, setLook, visit, WIDE } from "./browser.mjs";
import { Machine, ROOT } from "./machine.mjs";
import { busyMachine, longChain } from "./scene.mjs";

const [folder, ...only] = process.argv.slice(2);

/** Gives a stopped server a made-up past, so that its charts and its usage have something in them. */
function makeUpPast(machine) {
  const database = new DatabaseSync(join(machine.folder, "state/state.db"));
  const now = Math.floor(Date.now() / 1000);
  let seed = 1;
  const noise = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const loads = [
    (part) => (part < 0.2 ? 0 : (part * 40) % 8 < 0.6 ? 35 : 91 + 8 * noise()),
    (part) => (part < 0.2 ? 0 : (part * 40) % 8 < 0.6 ? 30 : 88 + 9 * noise()),
    (part) => (part < 0.45 && noise() > 0.55 ? 60 * noise() : 0),
    (part) => ((part * 10) % 2.6 < 0.2 ? 0 : 64 + 14 * noise()),
    (part) => (part < 0.7 ? 0 : 30 + 16 * noise()),
    (part) => (part < 0.85 ? 80 + 15 * noise() : null),
    (part) => (part > 0.3 && part < 0.55 ? 50 + 40 * noise() : 0),
    () => 0,
  ];
  const cards = database
    .prepare("SELECT DISTINCT device FROM device_history WHERE device LIKE 'GPU-%' ORDER BY 1")
    .all();
  const insert = database.prepare(`REPLACE INTO device_history VALUES (?${", ?".repeat(18)})`);
  database.exec("BEGIN");
  cards.forEach(({ device }, gpu) => {
    for (const [step, period] of [
      [10, 3600],
      [300, 86400],
      [7200, 30 * 86400],
    ]) {
      for (let age = step; age <= period; age += step) {
        const load = loads[gpu % loads.length](1 - age / period);
        const readings = [0, load, load ? 6e9 : 0, 38 + 0.4 * load, 70 + 5 * load];
        const states = [load === null, false, load > 0, false, false, load === 0].map(Number);
        const sums = readings.flatMap((it) => (load === null ? [0, 0] : [it, 1]));
        insert.run(step, now - age - ((now - age) % step), device, ...sums, ...states);
      }
    }
  });
  database.exec("COMMIT");
  database.close();
}

async function withPast(machine) {
  await (await machine.start()).stop();
  makeUpPast(machine);
  return machine;
}

async function shoot(page, name, route) {
  if (only.length > 0 && !only.includes(name)) return;
  await visit(page, route);
  for (const [width, viewport] of Object.entries({ wide: WIDE, narrow: NARROW })) {
    for (const theme of ["light", "dark"]) {
      await setLook(page, viewport, theme);
      await page.waitForTimeout(500);
      await page.screenshot({
        path: join(folder, `${name}-${width}-${theme}.png`),
        fullPage: true,
      });
    }
  }
}

async function shootAll(page, scene, browser) {
  await shoot(page, "overview", "");
  await shoot(page, "device", "device?name=/device:GPU:0");
  await shoot(page, "faulty", "device?name=/device:GPU:5&period=1d");
  await shoot(page, "job", `job?id=${scene.ownJob}`);
  for (const it of ["jobs", "leases", "queue", "calendar", "models", "usage"])
    await shoot(page, it, it);

  const [one, many] = [new Machine(1), new Machine(16, "--emulate-gpus", "39")];
  try {
    await (await withPast(one)).start();
    await (await withPast(many)).start();
    const small = await open(browser, await one.web());
    await shoot(small, "one", "");
    await shoot(small, "empty", "queue");
    await small.close();
    const graph = many.write("long.json", longChain(10_000, ["/gpu:16", "/gpu:17", "/cpu:0"]));
    const { job_id } = await many.json("run", graph);
    await many.cli(
      "lease",
      "acquire",
      "--count",
      "12",
      "--owner",
      "cy",
      "--purpose",
      "pretraining",
    );
    const nodes = [scene.machine, one, many].map((it) => it.address).join();
    const cluster = await open(browser, await one.web("--address", nodes));
    await shoot(cluster, "cluster", "");
    await shoot(cluster, "large-job", `job?id=${job_id}`);
  } finally {
    await Promise.all([one.close(), many.close()]);
  }
}

const machine = new Machine(8);
const browser = await launch();
let scene;
try {
  scene = await busyMachine(await withPast(machine));
  const page = await open(browser, await machine.web());
  await page.locator(".findings").waitFor();
  await page.locator(".sparkline .area[d^=M]").first().waitFor({ state: "attached" });
  if (folder === "--readme") {
    await setLook(page, { ...WIDE, height: 600 }, "light");
    await page.screenshot({ path: join(ROOT, "docs/images/web.png"), fullPage: true });
  } else {
    await shootAll(page, scene, browser);
  }
} finally {
  await browser.close();
  await (scene ?? machine).close();
}
