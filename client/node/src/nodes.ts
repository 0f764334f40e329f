// A pool's servers: one, or the nodes of a cluster (docs/cluster.md).
import { createHash, randomInt } from "node:crypto";
import { resolveAddress } from "./address";
import { show } from "./arguments";
import type { CallLimits } from "./call_limits";
import { Connection, isUnavailable, type ConnectionSettings } from "./connection";
import { GpuyardError, hasReason, invalid, makeError, reword } from "./errors";
import { servesHere } from "./local_session";
import type { GetServerResponse__Output } from "./generated/gpuyard/v1/GetServerResponse";
import type { ServerInfo } from "./status";
import { allPages, healthCheck } from "./wire";

// Nodes are asked for their health and load only when a call needs to know, so that an idle client
// costs a large cluster nothing.
const LOOK_LIFETIME_MS = 500;
const LOOK_PATIENCE_MS = 2000;
const MAX_LOOK_DOUBLINGS = 5;
// Below this much queued work, a node's count of jobs is stale before it is read.
const BUSY_SECONDS = 0.1;
// A job that takes its node down must not go through the whole cluster.
const MAX_MOVES = 8;
const CHOICE_PAUSE_MS = 50;
const A_NODE = "a node of the cluster to serve";
const TASK = /(?:^|\/)task:(\d{1,9})(?:\/|$)/;

// Jobs go to the best kind that there is.
const [AWAY, STOPPING, WITHOUT_GPU, FIT] = [0, 1, 2, 3];

/** The number of the node that a call must go to, or undefined if any will do. */
export type Task = number | undefined;

class Member {
  fitness = AWAY;
  /** Why it is away. */
  error: GpuyardError | undefined;
  /** This pool's jobs. */
  running = 0;
  chosen = 0;
  /** Everyone else's, if they keep it busy. */
  #othersJobs = 0;
  #nextLook = 0;
  #failedLooks = 0;

  constructor(readonly connection: Connection) {}

  get load(): number {
    return this.running + this.#othersJobs;
  }

  get info(): ServerInfo {
    const { task = 0, address, server } = this.connection;
    const {
      version = "",
      nodeId = "",
      user = "",
      role = "",
      jobs = 0,
      queuedSeconds = 0,
    } = server ?? {};
    const state = ["unreachable", "stopping"][this.fitness] ?? "serving";
    const stateCause = this.error?.message ?? "";
    return { task, address, state, stateCause, version, nodeId, user, role, jobs, queuedSeconds };
  }

  async look(evenIfRecent = false, timeoutMs = LOOK_PATIENCE_MS): Promise<void> {
    if (!evenIfRecent && performance.now() < this.#nextLook) return;
    this.#nextLook = performance.now() + timeoutMs; // Others go by what is known meanwhile.
    const limits = this.connection.limits({ timeoutMs });
    limits.retries = false;
    const serves = async (name: string) =>
      (await this.connection.call(healthCheck, name, limits)).serving;
    try {
      const { jobs, queuedSeconds } = await this.connection.open(limits);
      this.#othersJobs = queuedSeconds < BUSY_SECONDS ? 0 : Math.max(0, jobs - this.running);
      if (await serves("gpu")) this.fitness = FIT;
      else this.fitness = (await serves("")) ? WITHOUT_GPU : STOPPING;
      this.error = undefined;
      this.#failedLooks = 0;
      this.#nextLook = performance.now() + LOOK_LIFETIME_MS;
    } catch (error) {
      if (!(error instanceof GpuyardError) || error.reason === "POOL_CLOSED") throw error;
      this.markAway(error);
    }
  }

  markAway(error: GpuyardError): void {
    const { address } = this.connection;
    this.fitness = AWAY;
    this.error =
      error.reason === "TIMEOUT"
        ? makeError("UNAVAILABLE", "SERVER_UNREACHABLE", `${address} does not answer`, {
            fields: { address },
          })
        : error;
    const doublings = Math.min(this.#failedLooks++, MAX_LOOK_DOUBLINGS);
    this.#nextLook = performance.now() + LOOK_LIFETIME_MS * 2 ** doublings;
  }
}

export class Nodes {
  readonly isCluster: boolean;
  readonly first: Connection;
  readonly #members: Member[];

  private constructor(
    readonly address: string,
    readonly connections: readonly Connection[],
    private readonly patienceMs: number,
  ) {
    this.isCluster = connections.length > 1;
    this.first = connections[0]!;
    this.#members = connections.map((connection) => new Member(connection));
  }

  /** Fails unless a server answers. */
  static async open(
    address: string,
    options: ConnectionSettings,
    limits: CallLimits,
  ): Promise<Nodes> {
    const found = await limits.join(resolveAddress(address), `the address of ${address}`);
    const connections = found.map(
      (one, task) => new Connection(one, found.length > 1 ? task : undefined, options),
    );
    const nodes = new Nodes(address, connections, options.connectTimeoutMs ?? 5000);
    try {
      await (nodes.isCluster ? limits.join(nodes.describe(), A_NODE) : nodes.first.open(limits));
      if (nodes.#members.every(({ error }) => error)) throw nodes.#noneServes();
      return nodes;
    } catch (error) {
      for (const connection of connections) connection.close();
      throw error;
    }
  }

  /** The first answer to GetServer that there is. */
  get identity(): GetServerResponse__Output {
    return this.connections.find(({ server }) => server)!.server!;
  }

  /** Those that did not answer when they were last asked. */
  get away(): ServerInfo[] {
    return this.#members.filter(({ error }) => this.isCluster && error).map(({ info }) => info);
  }

  async describe(): Promise<ServerInfo[]> {
    await this.#lookAtAll(true, this.patienceMs);
    return this.#members.map(({ info }) => info);
  }

  /** The one node that these device hints, and ids of jobs, tensors or leases, name. */
  async taskOf(
    limits: CallLimits,
    hints: Iterable<string | undefined>,
    ids: Iterable<string> = [],
  ): Promise<Task> {
    if (!this.isCluster) return undefined;
    const named = new Map<Task, string | undefined>();
    for (const hint of hints) {
      const digits = TASK.exec(hint ?? "")?.[1];
      if (digits !== undefined) named.set(Number(digits), hint);
    }
    for (const id of ids) named.set(await limits.join(this.#owner(id), A_NODE), id);
    named.delete(undefined);
    if (named.size > 1) {
      const places = [...named].slice(0, 2).map(([task, by]) => `${show(by)} is on /task:${task}`);
      throw invalid(
        "INVALID_DEVICE",
        `${places.join(" and ")}; one graph stays on one node, so make a job for each`,
      );
    }
    const [task, device = ""] = [...named][0] ?? [];
    if (task === undefined || task < this.#members.length) return task;
    const message = `${show(device)} names no node; the last is /task:${this.#members.length - 1}`;
    throw makeError("FAILED_PRECONDITION", "DEVICE_NOT_FOUND", message, { fields: { device } });
  }

  /** The same in all clients, so that two who submit one request at once reach one node. */
  taskOfRequest(requestId: string): number {
    return createHash("sha256").update(requestId).digest().readUInt32BE() % this.#members.length;
  }

  async ownerOf(id: string, limits: CallLimits): Promise<Connection> {
    return this.choose(await this.taskOf(limits, [], [id]), limits);
  }

  /** The less loaded of two healthy nodes, unless `task` says which. */
  async choose(task: Task, limits: CallLimits): Promise<Connection> {
    if (!this.isCluster) return this.first;
    const member = await this.#take(task, limits);
    member.running--;
    return member.connection;
  }

  /** `choose`, but a node on this machine comes before all others. */
  async chooseHere(task: Task, limits: CallLimits): Promise<Connection> {
    const chosen = await this.choose(task, limits);
    if (!this.isCluster || task !== undefined) return chosen;
    for (const node of [chosen, ...this.connections]) {
      if (node.server && (await limits.join(servesHere(node.server.instanceId)))) return node;
    }
    return chosen;
  }

  /** Chooses again if the node goes away, so `action` must be safe to repeat. */
  async onOne<T>(
    task: Task,
    limits: CallLimits,
    action: (node: Connection) => Promise<T>,
  ): Promise<T> {
    if (!this.isCluster) return action(this.first);
    limits.retries = task !== undefined;
    for (let movesLeft = task === undefined ? MAX_MOVES : 0; ; movesLeft--) {
      const member = await this.#take(task, limits);
      try {
        return await action(member.connection);
      } catch (error) {
        if (movesLeft === 0 || !(isUnavailable(error) || hasReason(error, "OVERLOADED")))
          throw error;
        if (isUnavailable(error)) member.markAway(error as GpuyardError);
      } finally {
        member.running--;
      }
    }
  }

  /** Leaves out the nodes that are away, and fails if all are. */
  async onEach<T>(limits: CallLimits, action: (node: Connection) => Promise<T>): Promise<T[]> {
    if (!this.isCluster) return [await action(this.first)];
    const { answers } = await this.askAll(limits, action, false);
    if (answers.length === 0) throw this.#noneServes();
    return answers;
  }

  /**
   * Asks all nodes side by side, and gives the error of each that is away. Unless `afresh` is false,
   * a node that was away a moment ago is tried again.
   */
  async askAll<T>(
    limits: CallLimits,
    action: (node: Connection) => Promise<T>,
    afresh = true,
  ): Promise<{ answers: T[]; silences: GpuyardError[] }> {
    const { retries } = limits;
    limits.retries = false;
    await limits.join(this.#lookAtAll(afresh), A_NODE);
    const silences: GpuyardError[] = [];
    const asked = this.#members.map(async (member) => {
      try {
        if (!member.error) return [await action(member.connection)];
      } catch (error) {
        if (!isUnavailable(error)) throw error;
        member.markAway(error as GpuyardError);
      }
      silences.push(member.error!);
      return [];
    });
    const answers = (await Promise.all(asked)).flat() as T[];
    limits.retries = retries;
    return { answers, silences };
  }

  /** A listing, from all pages of all nodes. */
  async list<Page extends { nextPageToken: string }, T>(
    limits: CallLimits,
    fetchPage: (node: Connection, pageToken: string) => Promise<Page>,
    read: (page: Page, node: Connection) => T[],
  ): Promise<T[]> {
    const lists = await this.onEach(limits, async (node) =>
      (await allPages((pageToken) => fetchPage(node, pageToken))).flatMap((page) =>
        read(page, node),
      ),
    );
    return lists.flat();
  }

  /** The member is counted as running one more job, so that calls made together spread out. */
  async #take(task: Task, limits: CallLimits): Promise<Member> {
    const giveUp = performance.now() + this.patienceMs;
    limits.waitingFor = A_NODE;
    let best = task === undefined ? undefined : this.#members[task];
    while (best === undefined || (task === undefined && best.fitness < WITHOUT_GPU)) {
      const fitness = Math.max(WITHOUT_GPU, ...this.#members.map((member) => member.fitness));
      const fittest = this.#members.filter((member) => member.fitness === fitness);
      const draw = () => (fittest.length > 0 ? fittest.splice(randomInt(fittest.length), 1) : []);
      const two = [...draw(), ...draw()];
      if (two.length === 0) {
        if (performance.now() > giveUp) throw this.#noneServes();
        await limits.sleep(CHOICE_PAUSE_MS);
        await limits.join(this.#lookAtAll(true));
      }
      // And any one, so that a node that has come back is found.
      const any = this.#members[randomInt(this.#members.length)]!;
      await limits.join(Promise.all([any, ...two].map((member) => member.look())));
      [best] = two.sort((a, b) => b.fitness - a.fitness || a.load - b.load || a.chosen - b.chosen);
    }
    best.chosen++;
    best.running++;
    return best;
  }

  async #owner(id: string): Promise<Task> {
    const known = () =>
      this.connections.find(({ server }) => server && id.startsWith(server.nodeId));
    if (!known()) await this.#lookAtAll(true);
    const unknown = this.#members.find(({ connection }) => !connection.server);
    // If no node has it, any will say so.
    if (known() || !unknown) return known()?.task;
    throw reword(
      unknown.error,
      (message) => `${show(id)} is from no node that answers: ${message}`,
    );
  }

  #lookAtAll(evenIfRecent = false, timeoutMs?: number): Promise<unknown> {
    return Promise.all(this.#members.map((member) => member.look(evenIfRecent, timeoutMs)));
  }

  #noneServes(): unknown {
    const stopping = makeError("UNAVAILABLE", "SHUTTING_DOWN", "they are shutting down");
    const error = this.#members.find((member) => member.error)?.error ?? stopping;
    return reword(
      error,
      (message) => `none of the ${this.#members.length} nodes serves: ${message}`,
    );
  }
}
