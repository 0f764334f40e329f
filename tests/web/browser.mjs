// Drives the system's Chromium.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";

const require = createRequire(new URL("../../client/web/package.json", import.meta.url));
const { chromium } = require("playwright-core");
const axe = require("axe-core");

export const WIDE = { width: 1360, height: 850 };
export const NARROW = { width: 375, height: 740 };

export function launch() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "install Chromium, or name it in $CHROMIUM");
  const args = [
    ...["--disable-background-networking", "--disable-component-update", "--disable-sync"],
    ...[
      "--disable-gpu",
      "--disable-lcd-text",
      "--disable-quic",
      "--no-first-run",
      "--no-proxy-server",
    ],
    // So that the browser itself looks up no name.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ executablePath, args });
}

/** A page whose `problems` are its console's errors, and its requests to other hosts. */
export async function open(browser, url, options = {}) {
  const page = await browser.newPage({ viewport: WIDE, locale: "en-GB", ...options });
  const origin = new URL(url).origin;
  page.setDefaultTimeout(120_000);
  page.problems = [];
  page.on("console", (it) => it.type() === "error" && page.problems.push(it.text()));
  page.on("pageerror", (error) => page.problems.push(String(error)));
  page.on("request", (it) => new URL(it.url()).origin === origin || page.problems.push(it.url()));
  await page.goto(url);
  return page;
}

export async function visit(page, route) {
  await page.evaluate(`location.hash = ${JSON.stringify(`#/${route}`)}`);
  await page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
  await page.locator("h1").waitFor();
  await page.locator(".loading").first().waitFor({ state: "detached" });
}

export async function setLook(page, viewport, colorScheme) {
  await page.setViewportSize(viewport);
  await page.emulateMedia({ colorScheme });
  await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
}

async function checkOneLook(page) {
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(
    "axe.run({ preload: false, resultTypes: ['violations'] })",
  );
  const serious = violations
    .filter((it) => ["serious", "critical"].includes(it.impact))
    .map((it) => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`);
  assert.deepEqual(serious, [], page.url());
  const overflow = await page.evaluate("document.documentElement.scrollWidth - innerWidth");
  assert.ok(overflow <= 0, `${page.url()} is ${overflow} px wider than the window`);
}

/** Checks what is on the screen, on a phone in the dark and on a desktop in the light. */
export async function check(page) {
  await setLook(page, NARROW, "dark");
  await checkOneLook(page);
  await setLook(page, WIDE, "light");
  await checkOneLook(page);
  assert.deepEqual(page.problems, []);
}
