// The channel to one server: who we are to it, and what happens when it goes away.
import type { Readable, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type CallOptions as GrpcOptions, type Client, Metadata } from "@grpc/grpc-js";
import type { Address } from "./address";
import { MAX_TIMER_MS } from "./arguments";
import { CallLimits, type CallOptions, type Work } from "./call_limits";
import { GpuyardError, hasReason, makeError } from "./errors";
import type { GetServerResponse__Output } from "./generated/gpuyard/v1/GetServerResponse";
import { Guest } from "./guest";
import { checkAccount } from "./known_servers";
import { FIRST_RETRY_MS, Link, LONGEST_RETRY_MS } from "./link";
import { localEndpoint } from "./listeners";
import { type LocalSession, openLocalSession, servesHere } from "./local_session";
import { deviceService, fromServiceError, isServiceError } from "./wire";

/** ConnectOptions explains the times. */
export interface ConnectionSettings {
  connectTimeoutMs?: number;
  reconnectMs?: number;
  keepaliveMs?: number;
  /** Whether this process started the server, at an address that is never used again. */
  isPrivate?: boolean;
}

const MAX_SESSION_RENEWALS = 3;
// The server ends a job at its timeout and says what it waited for, so our own deadline is later.
const VERDICT_MS = 500;
const HURRIED_CLEANUP_MS = 250;

/** What one try at a call needs. */
export interface Attempt {
  readonly client: Client;
  readonly metadata: Metadata;
  readonly options: GrpcOptions;
  /** Whether the server is known to be on this machine. */
  readonly isLocal: boolean;
}

export interface Method<Request, Response> {
  readonly path: string;
  readonly requestSerialize: (request: Request) => Buffer;
  readonly responseDeserialize: (bytes: Buffer) => Response;
}

/** Where a call goes, and what proves who makes it. */
interface Route {
  readonly link: Link;
  readonly session?: LocalSession;
  readonly guestHeader?: readonly [name: string, value: string];
}

/** What a handshake finds. It holds only for its own link. */
interface Identity extends Route {
  readonly server: GetServerResponse__Output;
}

export function unary<Request, Response>(
  { client, metadata, options }: Attempt,
  { path, requestSerialize, responseDeserialize }: Method<Request, Response>,
  request: NoInfer<Request>,
): Work<Response> {
  return (resolve, reject) => {
    const call = client.makeUnaryRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      metadata,
      options,
      (error, response) => (error ? reject(error) : resolve(response as Response)),
    );
    return () => call.cancel();
  };
}

/** A call that sends each of the parts, and has one answer. */
export function clientStream<Request, Response>(
  { client, metadata, options }: Attempt,
  { path, requestSerialize, responseDeserialize }: Method<Request, Response>,
  makeParts: () => Readable,
): Work<Response> {
  return (resolve, reject) => {
    const parts = makeParts();
    const call = client.makeClientStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      metadata,
      options,
      (error, response) => {
        parts.destroy();
        if (error) reject(error);
        else resolve(response as Response);
      },
    );
    parts.on("error", (error) => {
      reject(error);
      call.cancel();
    });
    parts.pipe(call as Writable);
    return () => call.cancel();
  };
}

/** Gives gRPC's errors our types. */
export function translate(error: unknown, address: string, limits: CallLimits): unknown {
  if (!isServiceError(error)) return error;
  const ours = fromServiceError(error);
  if (ours.reason === "JOB_TIMED_OUT") return limits.timeoutError(ours);
  if (ours.reason === "" && ours.code === "DEADLINE_EXCEEDED") return limits.timeoutError();
  if (ours.reason === "" && ours.code === "UNIMPLEMENTED") {
    const message = `the server at ${address} lacks this call, so it is older than this client, or is not gpuyard; upgrade it`;
    return makeError("UNIMPLEMENTED", "SERVER_TOO_OLD", message, { fields: { address } });
  }
  // CANCELLED here is a stopping server's reset: calls that we cancel have failed already.
  if (ours.reason !== "" || !["UNAVAILABLE", "CANCELLED"].includes(ours.code)) return ours;
  return unreachable(address, error.details.replace(/\.? Resolution note: *$/, ""));
}

function unreachable(address: string, detail: string): GpuyardError {
  const message = `cannot reach a gpuyard server at ${address}; start gpuyard-server there, give its connection file, or use local() for a private one (${detail})`;
  return makeError("UNAVAILABLE", "SERVER_UNREACHABLE", message, { fields: { address } });
}

export function isUnavailable(error: unknown): boolean {
  return error instanceof GpuyardError && error.code === "UNAVAILABLE";
}

/** Whether a handshake failed because the server said nothing in time. */
function wasSilent(error: unknown): boolean {
  return error instanceof GpuyardError && hasReason(error.cause, "TIMEOUT");
}

export class Connection {
  /** What goes before the name of one of its devices. */
  readonly prefix: string;
  #target: Address;
  readonly #closed = new AbortController();
  readonly #connectTimeoutMs: number;
  readonly #reconnectMs: number;
  readonly #keepaliveMs: number;
  readonly #checksAccount: boolean;
  #link: Link | undefined;
  #silentLink: Link | undefined;
  #guest: Guest | undefined;
  #identity: Identity | undefined;
  #identityInDoubt = false;
  #missedDeadline = false;
  #handshake: Promise<Identity> | undefined;

  /** `task` is the server's number, if it is one of a cluster. */
  constructor(
    target: Address,
    readonly task: number | undefined,
    settings: ConnectionSettings,
  ) {
    this.prefix = task === undefined ? "" : `/task:${task}`;
    this.#target = target;
    this.#connectTimeoutMs = settings.connectTimeoutMs ?? 5000;
    this.#reconnectMs = settings.reconnectMs ?? 3000;
    this.#keepaliveMs = settings.keepaliveMs ?? 60_000;
    this.#checksAccount = process.platform === "linux" && !target.tls && !settings.isPrivate;
    this.#openLink(); // A damaged certificate is reported here.
  }

  get address(): string {
    return this.#target.text;
  }

  /** What messages call it. */
  get title(): string {
    return `the server at ${this.address}`;
  }

  get itsAnswer(): string {
    return `an answer from ${this.title}`;
  }

  /** As of the last handshake. */
  get server(): GetServerResponse__Output | undefined {
    return this.#identity?.server;
  }

  /** True if the last handshake proved that the server is on this machine. */
  get hasLocalSession(): boolean {
    return this.#identity?.session !== undefined;
  }

  /** Whether the server's local socket is within reach, as it is only on its own machine. */
  async isHere(limits: CallLimits): Promise<boolean> {
    // The call shakes hands if that is due. Over TLS, that opens no session.
    const { instanceId } = await this.call(deviceService.GetServer, {}, limits);
    return this.#target.tls ? limits.join(servesHere(instanceId)) : this.hasLocalSession;
  }

  /** Fails at once, with no retry, if nothing answers. */
  async open(limits: CallLimits): Promise<GetServerResponse__Output> {
    return (await limits.join(this.#identify(), this.itsAnswer)).server;
  }

  /** Cancels the calls in flight. */
  close(): void {
    this.#closed.abort();
    this.#identity?.session?.socket.destroy();
    this.#link?.close();
  }

  limits(options: CallOptions = {}): CallLimits {
    return new CallLimits(this.#closed.signal, options);
  }

  /** Cleaning up after a timeout must not make its caller wait all over again. */
  cleanupMs(usualMs: number): number {
    return this.#missedDeadline ? HURRIED_CLEANUP_MS : usualMs;
  }

  /** Tries `work` until it is answered. Every call of the API is safe to repeat. */
  async retrying<T>(
    limits: CallLimits,
    work: (attempt: Attempt) => Work<T>,
    {
      reconnectMs = this.#reconnectMs,
      isJob = false,
    }: { reconnectMs?: number; isJob?: boolean } = {},
  ): Promise<T> {
    let waitedMs = 0;
    let sessionRenewals = 0;
    const graceMs = isJob && limits.deadline < Infinity ? VERDICT_MS : 0;
    limits.waitingFor = this.itsAnswer;
    for (;;) {
      try {
        limits.check();
        const identity = this.#knownIdentity() ?? (await limits.join(this.#identify()));
        limits.waitingFor = this.itsAnswer;
        const answer = await limits.guard(work(this.#attempt(limits, identity, graceMs)), graceMs);
        this.#missedDeadline = false;
        return answer;
      } catch (thrown) {
        const error = translate(thrown, this.address, limits);
        // A wait for a job or a lease to get on says nothing against the server.
        if (hasReason(error, "TIMEOUT") && error.fields.waiting_for?.includes(this.title))
          this.#missedDeadline = true;
        if (hasReason(error, "SESSION_EXPIRED") && sessionRenewals++ < MAX_SESSION_RENEWALS) {
          this.#identityInDoubt = true;
          continue;
        }
        if (!isUnavailable(error)) throw error;
        this.#identityInDoubt = true;
        // A silent server has had its wait already.
        if (!limits.retries || waitedMs >= reconnectMs || wasSilent(error)) throw error;
        const pauseMs = Math.min(FIRST_RETRY_MS + waitedMs, LONGEST_RETRY_MS);
        waitedMs += pauseMs;
        sessionRenewals = 0; // Each restart ends a session.
        limits.waitingFor = `${this.title} to come back`;
        await limits.sleep(pauseMs);
      }
    }
  }

  call<Request, Response>(
    method: Method<Request, Response>,
    request: NoInfer<Request>,
    limits: CallLimits,
    reconnectMs?: number,
  ): Promise<Response> {
    return this.retrying(limits, (attempt) => unary(attempt, method, request), { reconnectMs });
  }

  /** With `graceMs`, it is the server that keeps the deadline. */
  #attempt({ deadline }: CallLimits, { link, session, guestHeader }: Route, graceMs = 0): Attempt {
    if (!link.isOpen) throw unreachable(this.address, "the connection ended");
    const metadata = new Metadata();
    const token = session?.token ?? this.#target.tls?.token;
    if (token !== undefined) metadata.set("authorization", `Bearer ${token}`);
    if (guestHeader !== undefined) metadata.set(...guestHeader);
    if (this.task !== undefined) metadata.set("gpuyard-task", String(this.task));
    if (graceMs > 0) metadata.set("gpuyard-timeout-ms", String(Math.max(deadline - Date.now(), 1)));
    const options = { deadline: deadline + graceMs };
    return { client: link.client, metadata, options, isLocal: session !== undefined };
  }

  #openLink(): Link {
    if (!this.#link?.isOpen) this.#link = new Link(this.#target, this.#keepaliveMs);
    return this.#link;
  }

  #knownIdentity(): Identity | undefined {
    const identity = this.#identity;
    const holds = !this.#identityInDoubt && identity?.link.isOpen;
    return holds && !identity.session?.socket.destroyed ? identity : undefined;
  }

  /** Calls that need a handshake at the same time share one. */
  #identify(): Promise<Identity> {
    return (this.#handshake ??= this.#shakeHands().finally(() => (this.#handshake = undefined)));
  }

  async #shakeHands(): Promise<Identity> {
    const limits = this.limits({ timeoutMs: this.#connectTimeoutMs });
    try {
      // While the link lasts, the same server is at its other end, and only its load is news.
      const known = this.#knownIdentity();
      if (!known) await this.#followName();
      this.#identity =
        (known && (await this.#confirm(known, limits))) ??
        (await this.#introduce(await this.#meet(limits), limits));
    } catch (error) {
      // A false server could keep this link, and pass a later check once the true one is back. A
      // silent server's link closes only once it answers, since gRPC cannot abandon a connection
      // that is being made, and a new link for each try would leak sockets.
      if (wasSilent(error)) this.#silentLink = this.#link;
      else this.#link?.close();
      throw error;
    }
    this.#identityInDoubt = false;
    return this.#identity;
  }

  /** A restarted pod comes back at another address of its DNS name. */
  async #followName(): Promise<void> {
    const { dns } = this.#target;
    if (dns === undefined) return;
    // The handshake needs the rest of its time, so it does not wait out a slow name server.
    const tooSlow = sleep(Math.min(this.#connectTimeoutMs / 2, MAX_TIMER_MS), [], { ref: false });
    const moved = dns.follow(this.#target, await Promise.race([dns.lookUp(), tooSlow]));
    if (moved !== this.#target) this.#link?.close();
    this.#target = moved;
  }

  /** Asks who the server is, and checks its account. Without TLS, this sends no secret. */
  async #meet(limits: CallLimits, isLastTry = false): Promise<Identity> {
    limits.check();
    const link = this.#openLink();
    const server = await this.#getServer({ link }, limits);
    if (link === this.#silentLink) {
      link.close();
      return this.#meet(limits, isLastTry);
    }
    const endpoint = this.#checksAccount && (await localEndpoint(this.#target));
    if (endpoint) {
      const uids = await endpoint.listeners();
      if (uids.length === 0 && !isLastTry) {
        // The server may have stopped listening since it answered.
        link.close();
        return this.#meet(limits, true);
      }
      await checkAccount(this.address, endpoint.name, uids);
    }
    return { link, server };
  }

  /** Tells the server who we are: by TLS, by a local session, or else as a guest. */
  async #introduce(met: Identity, limits: CallLimits): Promise<Identity> {
    if (this.#target.tls) return met;
    const { link, server } = met;
    // Other calls may be using the old session, so it stays if the server still honours it.
    const old = this.#identity?.session;
    if (this.server?.instanceId !== server.instanceId) old?.socket.destroy();
    let identity = old && (await this.#confirm({ link, session: old }, limits));
    if (identity) return identity;

    const session = await openLocalSession(server.instanceId);
    try {
      identity = session && (await this.#confirm({ link, session }, limits));
    } finally {
      if (identity === undefined) session?.socket.destroy();
    }
    if (identity) return identity;

    this.#guest ??= await Guest.load();
    const route = { link, guestHeader: this.#guest.headerFor(server.nodeId) };
    return { ...route, server: await this.#getServer(route, limits) };
  }

  /** Undefined if the route's session has ended. */
  async #confirm(route: Route, limits: CallLimits): Promise<Identity | undefined> {
    if (route.session?.socket.destroyed) return undefined;
    try {
      return { ...route, server: await this.#getServer(route, limits) };
    } catch (error) {
      if (!hasReason(error, "SESSION_EXPIRED")) throw error;
      route.session?.socket.destroy();
      return undefined;
    }
  }

  async #getServer(route: Route, limits: CallLimits): Promise<GetServerResponse__Output> {
    try {
      limits.check();
      return await limits.guard(unary(this.#attempt(limits, route), deviceService.GetServer, {}));
    } catch (thrown) {
      const error = translate(thrown, this.address, limits);
      if (!hasReason(error, "TIMEOUT")) throw error;
      const message = `no gpuyard server at ${this.address} answered within ${this.#connectTimeoutMs} ms; check the address, or raise connectTimeoutMs`;
      throw makeError("UNAVAILABLE", "SERVER_UNREACHABLE", message, {
        fields: { address: this.address },
        cause: error,
      });
    }
  }
}
