// Runs the examples, and the code in the docs.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { ROOT, run, runScript, shared } from "./harness.mjs";

const the = shared();
const options = () => ({ env: { GPUYARD_ADDRESS: the.server.address } });

function codeBlocks(page) {
  const text = readFileSync(join(ROOT, page), "utf8");
  return [...text.matchAll(/^```(\w*)\n(.*?)^```$/gms)].map(
    ({ 1: language, 2: source, index }) => ({
      language,
      source,
      place: `${page}:${text.slice(0, index).split("\n").length}`,
    }),
  );
}

// A block that spells out the default address must still reach only this test's server.
const runBlock = ({ source }) =>
  runScript(source.replace(/(127\.0\.0\.1|localhost):7460/g, the.server.address), options());

test("the two towers example", async () => {
  const { stdout } = await run(process.execPath, ["examples/node/two_towers.mjs"], options());
  assert.match(stdout, /^\[ \[ 44, 56 \], \[ 98, 128 \] \]\n.*GPU:0.*GPU:1.*CPU:0/s);
});

test("the matrix powers example", async () => {
  const { stdout } = await run(
    process.execPath,
    ["examples/node/matrix_powers.mjs", "256"],
    options(),
  );
  const forms = [...stdout.matchAll(/= (\S+) in .* on (.*)/g)];
  assert.deepEqual(
    forms.slice(0, 2).map((form) => form[2]),
    ["/device:GPU:0", "/device:GPU:0 /device:GPU:1"],
  );
  assert.equal(forms.length, 3);
  // Each product multiplies the mean element by N / 2.
  for (const [, corner] of forms) assert.ok(Math.abs(corner / 128 ** 10 - 1) < 0.5);
});

test("the power iteration example", async () => {
  const { stdout } = await run(process.execPath, ["examples/node/power_iteration.mjs"], options());
  assert.match(stdout, /^3\.6180 after 1\d iterations\n$/);
});

codeBlocks("docs/node.md").forEach((block, index, blocks) => {
  if (block.language === "text" && blocks[index - 1]?.language === "js") return;
  test(block.place, async () => {
    assert.equal(block.language, "js");
    const { stdout } = await runBlock(block);
    if (blocks[index + 1]?.language === "text") assert.equal(stdout, blocks[index + 1].source);
    else assert.notEqual(stdout, "");
  });
});

test("the README's code", async (t) => {
  const blocks = codeBlocks("README.md").filter(({ language }) => language === "js");
  if (blocks.length === 0) t.skip("it has no JavaScript");
  for (const block of blocks) await assert.doesNotReject(runBlock(block), block.place);
});
