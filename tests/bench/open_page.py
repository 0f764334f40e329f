#!/usr/bin/env python3
"""What an open web page costs the server. It fails past the limit."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import gpuyard as gy
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import ROOT, Server, run_cli
from reference import plus_one
from web.web_page import WebPage

LIMIT_PERCENT = 2
GPUS = 16
JOBS = 500
# Two of the overview's calls come every 5 seconds, and its slowest one every 20.
PAGES = {"": 20, "jobs": 9, "device?name=/device:GPU:0": 10}

BROWSER = """
import { launch, open, visit } from "./tests/web/browser.mjs";
import { createInterface } from "node:readline";
const browser = await launch();
const page = await open(browser, process.argv[1]);
for await (const route of createInterface(process.stdin)) {
  await visit(page, route);
  console.log(await page.locator("h1").innerText());
}
await browser.close();
"""


def cpu_percent(processes, seconds):
    def used():
        return [sum(psutil.Process(it.pid).cpu_times()[:2]) for it in processes]

    start, before = time.perf_counter(), used()
    time.sleep(seconds)
    elapsed = time.perf_counter() - start
    return [100 * (b - a) / elapsed for a, b in zip(before, used(), strict=True)]


def main():
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(standin_gpus=GPUS))
        with gy.connect(server.address) as pool:
            for _ in range(JOBS):
                pool.run(plus_one(), {"x": [1.0]}, device="cpu:0")
        for _ in range(GPUS // 2):
            lease = json.loads(run_cli("lease", "acquire", "--json", "--address", server.address))
            stack.callback(run_cli, "lease", "release", lease["id"], "--address", server.address)
        page = stack.enter_context(WebPage(server.address))
        processes = (server.process, page.process)
        rows = {"none": cpu_percent(processes, 8)}
        command = ["node", "--input-type=module", "--eval", BROWSER, page.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=ROOT, **pipes) as browser:
            for route, seconds in PAGES.items():
                print(route, file=browser.stdin, flush=True)
                if not browser.stdout.readline():
                    sys.exit("the browser did not show the page")
                rows[route.partition("?")[0] or "overview"] = cpu_percent(processes, seconds)

    print(f"A page that is open in Chromium, with {GPUS} stand-in GPUs and {JOBS} ended jobs.")
    print(f"The target is that it takes under {LIMIT_PERCENT}% of a core from the server.")
    print(f"{'page':10}{'server':>10}{'for the page':>15}{'gpuyard web':>14}")
    idle = rows["none"][0]
    for name, (of_server, of_web) in rows.items():
        print(f"{name:10}{of_server:9.2f}%{of_server - idle:14.2f}%{of_web:13.2f}%")
    if max(of_server for of_server, _ in rows.values()) - idle >= LIMIT_PERCENT:
        sys.exit(f"a page takes {LIMIT_PERCENT}% of a core or more from the server")


if __name__ == "__main__":
    main()
