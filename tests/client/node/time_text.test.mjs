// Times as people type them, by the cases that the command line and Python share.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect, ROOT, startServer } from "./harness.mjs";

const cases = JSON.parse(readFileSync(join(ROOT, "tests/client/time_cases.json"), "utf8"));

test("a time may be a text, unless that has two readings", async (t) => {
  const pool = await connect(t, await startServer(t));
  for (const [text, seconds] of Object.entries(cases.seconds)) {
    const lease = await pool.lease({ durationMs: text, waitMs: "1 min", timeoutMs: "2min" });
    assert.equal(Math.round((lease.info.expireTime - lease.info.grantTime) / 1000), seconds, text);
    await lease.release();
  }
  for (const [text, [one, other]] of Object.entries({ ...cases.readings, 30: ["30s", "30ms"] }))
    await assert.rejects(pool.lease({ durationMs: text }), RegExp(`mean ${one} or ${other}`));
  for (const text of cases.refused)
    await assert.rejects(pool.lease({ durationMs: text }), { reason: "INVALID_REQUEST" });
});
