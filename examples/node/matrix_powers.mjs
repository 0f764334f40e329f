// Reference program B: A^11 + B^11 on one GPU, on two, and wherever the scheduler chooses.
// Usage: node matrix_powers.mjs [N], with a server such as `gpuyard-server --emulate-gpus 2`.
import { add, connect, device, input, matMul, tensor } from "gpuyard";

const n = Number(process.argv[2] ?? 1024);

function power(name) {
  const matrix = input(name, "float32", [n, n]);
  let product = matrix;
  for (let i = 0; i < 10; i++) product = matMul(matrix, product);
  return product;
}

function randomMatrix() {
  return tensor(new Float32Array(n * n).map(Math.random), [n, n]);
}

const inputs = { A: randomMatrix(), B: randomMatrix() };
const forms = {
  "one GPU": ["/gpu:0", "/gpu:0"],
  "two GPUs": ["/gpu:0", "/gpu:1"],
  unpinned: [null, null],
};

const pool = await connect();
for (const [form, [first, second]] of Object.entries(forms)) {
  const a = device(first, () => power("A"));
  const b = device(second, () => power("B"));
  const sum = device("/cpu:0", () => add(a, b));
  const { outputs, placement, runSeconds } = await pool.run({ sum }, { inputs });
  const used = new Set(placement.filter(({ op }) => op === "MatMul").map((entry) => entry.device));
  const corner = outputs.sum.data[0].toPrecision(6);
  console.log(`${form}: sum[0][0] = ${corner} in ${runSeconds.toFixed(3)} s on`, ...used);
}
await pool.close();
