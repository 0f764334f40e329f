// Finds a matrix's largest eigenvalue, with the whole loop on the server.
// It needs a server, such as `gpuyard-server --emulate-gpus 2`.
import * as gy from "gpuyard";

const matrix = gy.input("matrix", "float32", [null, null]);
const vector = gy.input("vector", "float32", [null]);
const product = gy.matMul(matrix, vector);
const eigenvalue = gy.sqrt(gy.reduceSum(gy.mul(product, product)));
const next = gy.div(product, eigenvalue);
const done = gy.less(gy.reduceMax(gy.abs(gy.sub(next, vector))), 1e-6);

const pool = await gy.connect();
const step = await pool.prepare({ next, eigenvalue, done });
const { outputs, iterations } = await step(
  { matrix: gy.tensor([2, 1, 1, 3], [2, 2]), vector: [1, 0] },
  {
    repeat: 1000,
    carry: { next: "vector" },
    until: "done",
    onProgress: ({ iterations, scalars }) => console.error(iterations, scalars),
  },
);
console.log(`${outputs.eigenvalue.toArray().toFixed(4)} after ${iterations} iterations`);
await pool.close();
