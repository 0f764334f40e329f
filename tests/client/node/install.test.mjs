// Installs the package as users do, outside the checkout. npm's cache supplies the dependencies.
import assert from "node:assert/strict";
import { cpSync, existsSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { newFolder, ROOT, run, shared } from "./harness.mjs";

const the = shared();
const npm = (cwd, ...words) =>
  run("npm", words, { cwd, env: { npm_config_prefer_offline: "true", npm_config_audit: "false" } });

const REQUIRING_PROGRAM = `
  const gy = require("gpuyard");
  const tower = (gpu) => gy.device(gpu, () => gy.matMul([[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4], [5, 6]]));
  const sum = gy.device("/cpu:0", () => gy.addN([tower("/gpu:0"), tower("/gpu:1")]));
  gy.connect().then((pool) => pool.run({ sum })).then(({ outputs }) => console.log(outputs.sum.toArray()));`;

const TYPED_PROGRAM = `
  import * as gy from "gpuyard";
  export async function main(): Promise<[Float32Array | undefined, gy.ResidentTensor, string]> {
    await using pool = await gy.connect();
    const y = gy.device("/gpu:0", () => gy.mul(gy.input("x", "float32", [null]), 2));
    const step = await pool.prepare({ y, z: y });
    const { outputs, placement } = await step({ x: new Float32Array(2) }, { keep: ["z"] });
    const [part]: gy.Node[] = gy.split(gy.randomNormal(gy.shape(y), { scale: 2 }), 2);
    await pool.run({ part }, { precision: "fast", repeat: 2, carry: { part: "x" } });
    // @ts-expect-error There is no such output.
    void outputs.w;
    const loaded = await pool.run(await gy.loadGraph("graph.json"), { keep: ["sum"] });
    await loaded.outputs.sum.free();
    const { label } = (await pool.run(await gy.model("m.onnx"), { inputs: { x: outputs.y } })).outputs;
    if (label.dtype === "string") label.data[0].toUpperCase();
    return [outputs.y.dtype === "float32" ? outputs.y.data : undefined, outputs.z, placement[0].device];
  }`;

/** What a clone of the working tree would hold: nothing built and nothing installed. */
async function freshCopy() {
  const copy = newFolder();
  const { stdout } = await run("git", [
    "ls-files",
    "-z",
    "--cached",
    "--others",
    "--exclude-standard",
  ]);
  for (const file of stdout.split("\0").filter((name) => name && existsSync(join(ROOT, name)))) {
    cpSync(join(ROOT, file), join(copy, file));
  }
  return copy;
}

async function installAndRun(source) {
  const cwd = newFolder();
  writeFileSync(join(cwd, "package.json"), "{}");
  await npm(cwd, "install", source);
  cpSync(join(ROOT, "examples/node/two_towers.mjs"), join(cwd, "imports.mjs"));
  writeFileSync(join(cwd, "requires.cjs"), REQUIRING_PROGRAM);
  for (const program of ["imports.mjs", "requires.cjs"]) {
    const { stdout } = await run(process.execPath, [program], {
      cwd,
      env: { GPUYARD_ADDRESS: the.server.address },
    });
    assert.match(stdout, /^\[ \[ 44, 56 \], \[ 98, 128 \] \]\n/);
  }
  return cwd;
}

test("from npm pack, which holds only the client and its types", async () => {
  const copy = await freshCopy();
  symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"));
  const { stdout } = await npm(copy, "pack", "--json", "--foreground-scripts=false");
  const [{ filename, files }] = Object.values(JSON.parse(stdout));
  for (const { path } of files)
    assert.match(path, /^(client\/node\/dist\/.*|package\.json|README\.md|LICENSE)$/);

  const cwd = await installAndRun(join(copy, filename));
  const programs = ["typed.mts", "typed.cts"];
  for (const program of programs) writeFileSync(join(cwd, program), TYPED_PROGRAM);
  const tsc = [
    join(ROOT, "node_modules/typescript/bin/tsc"),
    "--noEmit",
    "--strict",
    "--module",
    "node16",
    "--target",
    "es2022",
  ];
  await run(process.execPath, [...tsc, ...programs], { cwd }).catch(({ stdout }) =>
    assert.fail(stdout),
  );
});

test("from a git URL", async () => {
  const cwd = await freshCopy();
  const identity = [
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.invalid",
    "-c",
    "commit.gpgsign=false",
  ];
  for (const words of [["init"], ["add", "."], [...identity, "commit", "-m", "Test"]])
    await run("git", words, { cwd });
  await installAndRun(`git+file://${cwd}`);
});
