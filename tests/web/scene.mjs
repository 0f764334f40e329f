// A busy afternoon on a machine with eight stand-in GPUs, for the tests and the screenshots.
import { Machine, until } from "./machine.mjs";

const float32 = { dtype: "float32" };
const random = (name, device, shape = [64, 64]) => ({
  name,
  op: "RandomUniform",
  device,
  attributes: { ...float32, shape },
});

/** Two towers on two GPUs, which meet on the last device. */
export function towers(first, second, last, prefix = "") {
  const tower = (name, device) => [
    random(`${name}/x`, device, [4096, 64]),
    random(`${name}/w`, device),
    { name: `${name}/dense`, op: "MatMul", inputs: [`${name}/x`, `${name}/w`], device },
    { name: `${name}/tanh`, op: "Tanh", inputs: [`${name}/dense`], device },
    { name: `${name}/out`, op: "MatMul", inputs: [`${name}/tanh`, `${name}/w`], device },
  ];
  const nodes = [
    ...tower("left", first),
    ...tower("right", second),
    { name: `${prefix}sum`, op: "Add", inputs: ["left/out", "right/out"], device: last },
    { name: "total", op: "ReduceSum", inputs: [`${prefix}sum`], device: last },
  ];
  return JSON.stringify({ nodes, outputs: ["total"] });
}

/** `length` nodes in a row, with an edge that skips at every tenth, on these devices in turn. */
export function longChain(length, devices) {
  const nodes = Array.from({ length }, (_, i) => {
    const device = devices[Math.floor(i / 700) % devices.length];
    if (i === 0) return random("n0", device);
    const inputs = i % 10 ? [`n${i - 1}`] : [`n${i - 1}`, `n${i - 7}`];
    return { name: `n${i}`, op: i % 10 ? "Tanh" : "Add", inputs, device };
  });
  return JSON.stringify({ nodes, outputs: [`n${length - 1}`] });
}

/** `text` goes wherever a user can put words. */
export async function busyMachine(machine = new Machine(8), text = "") {
  const asDana = await machine.startWithUser("dana");
  const graph = machine.write("towers.json", towers("/gpu:6", "/gpu:7", "/cpu:0", text));
  const ownJob = (await machine.json("run", graph)).job_id;
  const lease = (owner, purpose, ...flags) => [
    "lease",
    "acquire",
    "--owner",
    owner,
    "--purpose",
    purpose + text,
    ...flags,
  ];
  await machine.cli(
    ...lease("ann", "fine-tuning", "--device", "gpu:0", "--device", "gpu:1", "--for", "5h"),
  );
  await machine.cli(...lease("bo", "notebook", "--device", "gpu:2", "--for", "90m"));
  await machine.cli(
    ...lease("bo", "paper deadline", "--device", "gpu:6", "--at", "+30h", "--for", "20h"),
  );
  machine.background(...lease("cy", "sweep", "--device", "gpu:0", "--for", "2h"));
  const pinned = machine.write("pinned.json", towers("/gpu:2", "/gpu:2", "/gpu:2"));
  const waitingJob = (await machine.json("submit", pinned, ...asDana)).id;

  const model = ["models", "publish", "examples/tiny_model.onnx", "--name", "ranker", "--shared"];
  await machine.cli(...model, "--device", "cpu:0");
  await machine.cli(...model, "--device", "cpu:0");
  const modelCall = ["run", "ranker", "--input", `x=${machine.write("x.json", "[[1, 2]]")}`];
  await machine.cli(...modelCall);

  const commands = [];
  for (const name of ["seed-1", "seed-2"]) {
    const flags = ["--name", name, "--device", "gpu:3"];
    commands.push((await machine.cli("queue", "add", ...flags, "--", "sleep", "600")).trim());
  }
  const stray = machine.spawn("sleep", ["600"]);
  machine.set({
    UTILIZATION: "0:97,1:94,3:71,4:38",
    OUTSIDE_MIB: "4:2900",
    OUTSIDE_PID: `4:${stray.pid}`,
    NVML_RESULT: "5:15",
  });
  await until(async () => {
    const states = (await machine.json("devices")).devices.map((it) => it.state);
    return states.slice(3, 6).join() === "leased,occupied,faulty";
  });
  const close = async () => {
    // Their runner is no child of this process, and ends with them.
    await machine.cli("queue", "cancel", ...commands);
    await until(async () =>
      (await machine.json("queue", "list")).commands.every((it) => it.end_time),
    );
    await machine.close();
  };
  return { machine, asDana, ownJob, waitingJob, commands, modelCall, close };
}
