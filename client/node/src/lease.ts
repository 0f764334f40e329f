import { isMainThread } from "node:worker_threads";
import { checkOptions, expect } from "./arguments";
import { CALL_OPTIONS, type CallOptions } from "./call_limits";
import { type Connection, isUnavailable } from "./connection";
import { type GpuyardError, hasReason, makeError } from "./errors";
import type { Lease__Output } from "./generated/gpuyard/v1/Lease";
import type { RenewLeaseRequest } from "./generated/gpuyard/v1/RenewLeaseRequest";
import { type LeasedGpu, type LeaseInfo, type LeaseNotice, readLease } from "./lease_info";
import { giveBack, type Grant, processIdentity } from "./lease_queue";
import { releaseWithThread, startWatcher } from "./lease_watcher";
import { readTimeSpan, type TimeSpan } from "./time_text";
import { leaseService, toDuration, toMilliseconds } from "./wire";

// How often to ask for notices, unless the server wants heartbeats sooner.
const NOTICE_MS = 2000;
const RENEWAL_TIMEOUT_MS = 5000;

type Environment = Record<string, string | undefined>;

/** @internal */
export interface LeaseTerms {
  readonly connection: Connection;
  /** The pool's leases, which it must end or let go of when it closes. */
  readonly open: Set<Lease>;
  readonly timed: boolean;
  readonly onNotice: (notice: LeaseNotice) => void;
}

/** Gives it in milliseconds. */
export function checkDuration(duration: TimeSpan): number {
  const durationMs: unknown = readTimeSpan(duration, "a lease's duration");
  const valid = typeof durationMs === "number" && durationMs > 0;
  expect(valid, "a lease's duration", 'milliseconds above 0, or such as "2h"', duration);
  return durationMs;
}

/**
 * GPUs from `Pool.lease`, held until `release()` or the end of `await using`. A lease with no
 * duration also ends with its pool, its worker thread or this process. It does not keep the process alive.
 */
export class Lease {
  readonly id: string;
  /** In granted order. */
  readonly gpus: readonly LeasedGpu[];
  readonly uuids: readonly string[];
  /** Their numbers in PCI order, if the lease was asked for with `numbers: true`. */
  readonly numbers: readonly number[] | null;
  readonly #key: string;
  readonly #terms: LeaseTerms;
  readonly #over = new AbortController();
  #info: LeaseInfo;
  #intervalMs = NOTICE_MS;
  #outlivesPool: boolean;
  #needsWatcher: boolean;
  #untieFromThread: (() => void) | undefined;
  #timer: NodeJS.Timeout | undefined;

  /** @internal */
  constructor(message: Grant, terms: LeaseTerms) {
    this.id = message.id;
    this.uuids = message.gpus.map(({ uuid }) => uuid);
    this.numbers = message.numbers;
    this.#key = message.key;
    this.#terms = terms;
    this.#outlivesPool = terms.timed;
    this.#needsWatcher = terms.connection.hasLocalSession;
    this.#info = { ...readLease(message, terms.connection.prefix), notices: [] };
    this.gpus = this.#info.gpus;
    // A lease with a heartbeat lapses by itself when its thread ends.
    if (!isMainThread && !terms.timed && message.heartbeat === null)
      this.#untieFromThread = releaseWithThread(terms.connection.address, this.id, this.#key);
    terms.open.add(this);
    this.#update(message);
    this.#scheduleRenewal();
  }

  /** A secret, with which another process can renew or release the lease. */
  get key(): string {
    return this.#key;
  }

  /** The server's latest description of it. */
  get info(): LeaseInfo {
    return this.#info;
  }

  /** Aborts once it is released, or the server has said that it is ending. */
  get signal(): AbortSignal {
    return this.#over.signal;
  }

  /**
   * A copy of `base` in which CUDA sees only these GPUs, for a child process. On the server's
   * machine, a process that is given it keeps the lease until it ends.
   */
  env(base: Environment = process.env): Environment {
    this.#watch();
    return {
      ...base,
      CUDA_VISIBLE_DEVICES: (this.numbers ?? this.uuids).join(","),
      ...(this.numbers && { CUDA_DEVICE_ORDER: "PCI_BUS_ID" }),
      GPUYARD_LEASE_ID: this.id,
    };
  }

  /** Makes a timed lease end `durationMs` from now. Without one, it only updates `info`. */
  async renew(durationMs?: TimeSpan, options: CallOptions = {}): Promise<LeaseInfo> {
    checkOptions(options, CALL_OPTIONS);
    if (durationMs === undefined) return this.#renew({}, options);
    return this.#renew({ duration: toDuration(checkDuration(durationMs)) }, options);
  }

  /** Makes it last while that process or its descendants live, even if this one dies. */
  async follow(pid: number, options: CallOptions = {}): Promise<void> {
    checkOptions(options, CALL_OPTIONS);
    expect(Number.isSafeInteger(pid), "a pid", "a whole number", pid);
    const command = processIdentity(pid);
    if (command === undefined)
      throw makeError("NOT_FOUND", "PROCESS_NOT_FOUND", `/proc shows no process ${pid}`);
    await this.#renew({ command }, options);
    this.#outlivesPool = true;
    this.#untieFromThread?.();
  }

  /** Others get the GPUs once its processes have left them. Safe to repeat. */
  async release(options: CallOptions = {}): Promise<void> {
    checkOptions(options, CALL_OPTIONS);
    if (this.#info.state === "ended") return;
    const { connection } = this.#terms;
    this.#stopRenewing();
    try {
      const request = { id: this.id, key: this.#key };
      await connection.call(leaseService.ReleaseLease, request, connection.limits(options));
    } catch (error) {
      if (!hasReason(error, "LEASE_NOT_FOUND")) throw error;
    }
    this.#end("released");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      await this.release({ timeoutMs: this.#terms.connection.cleanupMs(Infinity) });
    } catch (error) {
      // Throwing would lose the block's work, or hide its own error. A silent server may wake up.
      if (hasReason(error, "TIMEOUT")) this.release().catch(() => {});
      else if (!isUnavailable(error)) throw error;
      const cause = (error as GpuyardError).message;
      this.#tell({ kind: "unreleased", message: `lease ${this.id} was not released: ${cause}` });
    }
  }

  /** @internal */
  async onPoolClosing(): Promise<void> {
    this.#stopRenewing();
    if (this.#outlivesPool) return;
    await giveBack(this.#terms.connection, this.id, this.#key);
    this.#end("released");
  }

  #watch(): void {
    if (!this.#needsWatcher || this.#over.signal.aborted) return;
    this.#needsWatcher = false;
    const { connection, timed } = this.#terms;
    const failure = startWatcher(connection.address, { id: this.id, key: this.#key, timed });
    if (failure === undefined) return;
    const message = `lease ${this.id} may end before the processes that are given it: ${failure}`;
    this.#tell({ kind: "unwatched", message });
  }

  async #renew(change: RenewLeaseRequest, options: CallOptions, reconnectMs?: number) {
    const { connection } = this.#terms;
    const request = { id: this.id, key: this.#key, ...change };
    const limits = connection.limits(options);
    const { lease } = await connection.call(leaseService.RenewLease, request, limits, reconnectMs);
    // An answer that crossed the release must not undo it.
    if (this.#info.state !== "ended") this.#update(lease!);
    return this.#info;
  }

  #update(message: Lease__Output): void {
    const told = new Set(this.#info.notices.map((notice) => notice.message));
    this.#info = readLease(message, this.#terms.connection.prefix);
    this.#intervalMs = Math.min(toMilliseconds(message.heartbeat) / 2 || NOTICE_MS, NOTICE_MS);
    for (const notice of message.notices) if (!told.has(notice.message)) this.#tell(notice);
    if (message.state !== "held") this.#abort(message.stateCause);
  }

  #scheduleRenewal(): void {
    this.#timer = setTimeout(() => void this.#keep(), this.#intervalMs).unref();
  }

  /** A heartbeat. It never waits for an absent server, since that would hold the process open. */
  async #keep(): Promise<void> {
    try {
      await this.#renew({}, { timeoutMs: RENEWAL_TIMEOUT_MS }, 0);
    } catch (error) {
      if (hasReason(error, "LEASE_NOT_FOUND") && this.#terms.open.has(this)) {
        this.#stopRenewing();
        this.#end(error.message);
        this.#tell({ kind: "lost", message: `${error.message}; others may be given its GPUs` });
      }
    }
    if (this.#terms.open.has(this)) this.#scheduleRenewal();
  }

  #stopRenewing(): void {
    clearTimeout(this.#timer);
    this.#terms.open.delete(this);
  }

  #end(stateCause: string): void {
    this.#info = { ...this.#info, state: "ended", stateCause, notices: [] };
    this.#untieFromThread?.();
    this.#abort(stateCause);
  }

  #abort(cause: string): void {
    this.#over.abort(makeError("ABORTED", "LEASE_ENDED", `lease ${this.id} is over: ${cause}`));
  }

  /** Like an event's listener, one that throws is an uncaught error, and no failure of a call. */
  #tell(notice: LeaseNotice): void {
    queueMicrotask(() => this.#terms.onNotice(notice));
  }
}
