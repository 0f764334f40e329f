// Keeps tensors' names unique in a cluster, whose servers know nothing of each other.
import { show } from "./arguments";
import type { CallLimits } from "./call_limits";
import type { Connection } from "./connection";
import { hasReason, makeError } from "./errors";
import type { ResidentTensor__Output } from "./generated/gpuyard/v1/ResidentTensor";
import type { Nodes } from "./nodes";
import { ResidentTensor } from "./resident";
import type { Result } from "./results";
import { tensorService } from "./wire";

// How long the winner of a clash waits for the loser to free its tensor.
const CLASH_PATIENCE_MS = 2000;
const CLASH_POLL_MS = 50;
const FREE_TIMEOUT_MS = 5000;

interface Found {
  readonly node: Connection;
  readonly tensor: ResidentTensor__Output;
}

/** Gives the node's error if it has no such tensor. */
async function lookUp(node: Connection, name: string, limits: CallLimits): Promise<Found | Error> {
  try {
    return { node, tensor: (await node.call(tensorService.GetTensor, { name }, limits)).tensor! };
  } catch (error) {
    if (!hasReason(error, "TENSOR_NOT_FOUND")) throw error;
    return error;
  }
}

const isFound = (answer: Found | Error): answer is Found => !(answer instanceof Error);

/** The one tensor of this name, on any node that answers. */
export async function findTensor(nodes: Nodes, name: string, limits: CallLimits): Promise<Found> {
  const answers = await nodes.onEach(limits, (node) => lookUp(node, name, limits));
  const found = answers.filter(isFound);
  if (found[0] === undefined) throw answers[0] as Error;
  const ids = [...new Set(found.map(({ tensor }) => tensor.id))];
  if (ids.length === 1) return found[0];
  throw makeError(
    "FAILED_PRECONDITION",
    "TENSOR_NAME_AMBIGUOUS",
    `the tensors ${ids.join(" and ")}, on different nodes, are each named ${show(name)}; find them with tensors(), and free all but one`,
    { fields: { tensor: name, ids: ids.join(",") } },
  );
}

async function findAll(nodes: Nodes, names: readonly string[], limits: CallLimits) {
  const { answers } = await nodes.askAll(limits, (node) =>
    Promise.all(names.map((name) => lookUp(node, name, limits))),
  );
  return answers.flat().filter(isFound);
}

function nameTaken({ node, tensor: { name } }: Found): Error {
  return makeError(
    "ALREADY_EXISTS",
    "TENSOR_NAME_TAKEN",
    `you already have a tensor named ${show(name)}, on ${node.prefix}; free it, or choose another name`,
    { fields: { tensor: name } },
  );
}

/**
 * Runs a job that keeps tensors under `names`, and fails if another node has one of those. When two
 * callers take a name at once, the one whose node has the greater id gives way.
 */
export async function withUniqueNames(
  nodes: Nodes,
  names: readonly string[],
  limits: CallLimits,
  run: () => Promise<Result>,
): Promise<Result> {
  const [earlier] = await findAll(nodes, names, limits);
  if (earlier) throw nameTaken(earlier);
  const result = await run();
  const kept = Object.values<unknown>(result.outputs).filter((it) => it instanceof ResidentTensor);
  const own = nodes.connections[result.task]!;
  const ownNodeId = own.server!.nodeId;
  const giveUp = performance.now() + CLASH_PATIENCE_MS;
  try {
    for (;;) {
      const found = await findAll(nodes, names, limits);
      const rivals = found.filter(({ tensor }) => !kept.some(({ id }) => id === tensor.id));
      if (rivals[0] === undefined) return result;
      const winner = rivals.find(({ node }) => node.server!.nodeId < ownNodeId);
      if (winner || performance.now() > giveUp) throw nameTaken(winner ?? rivals[0]);
      await limits.sleep(CLASH_POLL_MS);
    }
  } catch (error) {
    // The caller gets no handles, so it could not free them itself.
    await Promise.allSettled(
      kept.map((tensor) => tensor.free({ timeoutMs: own.cleanupMs(FREE_TIMEOUT_MS) })),
    );
    throw error;
  }
}
