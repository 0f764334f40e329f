// Reference program A: the same product on each of two GPUs, summed on the CPU.
// It needs a server with two GPUs, such as `gpuyard-server --emulate-gpus 2`.
import { addN, connect, constant, device, matMul } from "gpuyard";

const towers = ["/device:GPU:0", "/device:GPU:1"].map((gpu) =>
  device(gpu, () => {
    const a = constant([1, 2, 3, 4, 5, 6], { shape: [2, 3] });
    const b = constant([1, 2, 3, 4, 5, 6], { shape: [3, 2] });
    return matMul(a, b);
  }),
);
const sum = device("/cpu:0", () => addN(towers));

const pool = await connect();
const result = await pool.run({ sum });
console.log(result.outputs.sum.toArray());
console.table(result.placement, ["node", "device", "reason"]);
await pool.close();
