// The channel to one server: who we are to it, and what happens when it goes away.
import type { Readable, Writable } from "node:stream";
import {
  type CallOptions as GrpcOptions,
  type ChannelCredentials,
  Client,
  credentials,
  Metadata,
} from "@grpc/grpc-js";
import type { Address, Credentials } from "./address";
import { MAX_TIMER_MS } from "./arguments";
import { CallLimits, type CallOptions, type Work } from "./call_limits";
import { GpuyardError, hasReason, invalid, makeError } from "./errors";
import type { GetServerResponse__Output } from "./generated/gpuyard/v1/GetServerResponse";
import { type LocalSession, openLocalSession } from "./local_session";
import { deviceService, fromServiceError, isServiceError } from "./wire";

/** ConnectOptions explains these. */
export interface Timings {
  connectTimeoutMs?: number;
  reconnectMs?: number;
  keepaliveMs?: number;
}

const FIRST_RETRY_MS = 20;
const LONGEST_RETRY_MS = 250;
const MAX_SESSION_RENEWALS = 3;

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

interface Identity {
  readonly server: GetServerResponse__Output;
  readonly session?: LocalSession;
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
  if (ours.reason === "" && ours.code === "DEADLINE_EXCEEDED") return limits.timeoutError();
  if (ours.reason === "" && ours.code === "UNIMPLEMENTED") {
    const message = `the server at ${address} lacks this call, so it is older than this client, or is not gpuyard; upgrade it`;
    return makeError("UNIMPLEMENTED", "SERVER_TOO_OLD", message, { fields: { address } });
  }
  // CANCELLED here is a stopping server's reset: calls that we cancel have failed already.
  if (ours.reason !== "" || !["UNAVAILABLE", "CANCELLED"].includes(ours.code)) return ours;
  const detail = error.details.replace(/\.? Resolution note: *$/, "");
  const message = `cannot reach a gpuyard server at ${address}; start gpuyard-server there, give its connection file, or use local() for a private one (${detail})`;
  return makeError("UNAVAILABLE", "SERVER_UNREACHABLE", message, { fields: { address } });
}

export function isUnavailable(error: unknown): boolean {
  return error instanceof GpuyardError && error.code === "UNAVAILABLE";
}

function channelCredentials(tls: Credentials | undefined): ChannelCredentials {
  if (tls === undefined) return credentials.createInsecure();
  const pem = (text?: string) => (text === undefined ? null : Buffer.from(text));
  try {
    return credentials.createSsl(pem(tls.ca), pem(tls.client_key), pem(tls.client_certificate));
  } catch (error) {
    throw invalid(
      "INVALID_ADDRESS",
      `the connection file has a damaged certificate or key (${(error as Error).message})`,
    );
  }
}

export class Connection {
  readonly address: string;
  /** What goes before the name of one of its devices. */
  readonly prefix: string;
  readonly #tls: Credentials | undefined;
  readonly #client: Client;
  readonly #closed = new AbortController();
  readonly #connectTimeoutMs: number;
  readonly #reconnectMs: number;
  #identity: Identity | undefined;
  #identityInDoubt = false;
  #handshake: Promise<Identity> | undefined;

  /** `task` is the server's number, if it is one of a cluster. */
  constructor(
    { text, target, isLocal, tls }: Address,
    readonly task: number | undefined,
    options: Timings,
  ) {
    this.address = text;
    this.prefix = task === undefined ? "" : `/task:${task}`;
    this.#tls = tls;
    this.#connectTimeoutMs = options.connectTimeoutMs ?? 5000;
    this.#reconnectMs = options.reconnectMs ?? 3000;
    this.#client = new Client(target, channelCredentials(tls), {
      ...(tls?.server_name && { "grpc.ssl_target_name_override": tls.server_name }),
      "grpc.enable_http_proxy": isLocal ? 0 : 1,
      "grpc.keepalive_time_ms": Math.min(options.keepaliveMs ?? 60_000, MAX_TIMER_MS),
      "grpc.max_receive_message_length": -1,
      // HTTP/2's default of 64 KiB would make every chunk wait for many round trips.
      "grpc-node.flow_control_window": 16 * 1024 * 1024,
      // Retries are made here, where an upload can start again without having been buffered.
      "grpc.enable_retries": 0,
      "grpc.initial_reconnect_backoff_ms": FIRST_RETRY_MS,
      "grpc.max_reconnect_backoff_ms": LONGEST_RETRY_MS,
      "grpc.use_local_subchannel_pool": 1,
      "grpc.service_config_disable_resolution": 1,
      "grpc.enable_channelz": 0,
    });
  }

  /** As of the last handshake. */
  get server(): GetServerResponse__Output | undefined {
    return this.#identity?.server;
  }

  /** Fails at once, with no retry, if nothing answers. */
  async open(limits: CallLimits): Promise<GetServerResponse__Output> {
    return (await limits.join(this.#identify())).server;
  }

  /** Cancels the calls in flight. */
  close(): void {
    this.#closed.abort();
    this.#identity?.session?.socket.destroy();
    this.#client.close();
  }

  limits(options: CallOptions = {}): CallLimits {
    return new CallLimits(this.#closed.signal, options);
  }

  /** Tries `work` until it is answered. Every call of the API is safe to repeat. */
  async retrying<T>(
    limits: CallLimits,
    work: (attempt: Attempt) => Work<T>,
    reconnectMs = this.#reconnectMs,
  ): Promise<T> {
    let waitedMs = 0;
    let sessionRenewals = 0;
    for (;;) {
      try {
        limits.check();
        const { session } = this.#knownIdentity() ?? (await limits.join(this.#identify()));
        return await limits.guard(work(this.#attempt(limits, session)));
      } catch (thrown) {
        const error = translate(thrown, this.address, limits);
        if (hasReason(error, "SESSION_EXPIRED") && sessionRenewals++ < MAX_SESSION_RENEWALS) {
          this.#identityInDoubt = true;
          continue;
        }
        if (!isUnavailable(error)) throw error;
        this.#identityInDoubt = true;
        // A silent server has had its wait already.
        const wasSilent = hasReason((error as GpuyardError).cause, "TIMEOUT");
        if (!limits.retries || waitedMs >= reconnectMs || wasSilent) throw error;
        const pauseMs = Math.min(FIRST_RETRY_MS + waitedMs, LONGEST_RETRY_MS);
        waitedMs += pauseMs;
        sessionRenewals = 0; // Each restart ends a session.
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
    return this.retrying(limits, (attempt) => unary(attempt, method, request), reconnectMs);
  }

  #attempt({ deadline }: CallLimits, session?: LocalSession): Attempt {
    const metadata = new Metadata();
    const token = session?.token ?? this.#tls?.token;
    if (token !== undefined) metadata.set("authorization", `Bearer ${token}`);
    if (this.task !== undefined) metadata.set("gpuyard-task", String(this.task));
    return {
      client: this.#client,
      metadata,
      options: { deadline },
      isLocal: session !== undefined,
    };
  }

  #knownIdentity(): Identity | undefined {
    return this.#identityInDoubt || this.#identity?.session?.socket.destroyed
      ? undefined
      : this.#identity;
  }

  /** Calls that need a handshake at the same time share one. */
  #identify(): Promise<Identity> {
    return (this.#handshake ??= this.#shakeHands().finally(() => (this.#handshake = undefined)));
  }

  async #shakeHands(): Promise<Identity> {
    const limits = this.limits({ timeoutMs: this.#connectTimeoutMs });
    // Other calls may be using the old session, so it stays if the server still honours it.
    let identity = await this.#confirm(this.#identity?.session, limits);
    if (identity === undefined) {
      const server = await this.#getServer(limits);
      const session = this.#tls ? undefined : await openLocalSession(server.instanceId);
      try {
        identity = await this.#confirm(session, limits);
      } finally {
        if (identity === undefined) session?.socket.destroy();
      }
      identity ??= { server };
    }
    this.#identityInDoubt = false;
    return (this.#identity = identity);
  }

  async #confirm(
    session: LocalSession | undefined,
    limits: CallLimits,
  ): Promise<Identity | undefined> {
    if (session === undefined || session.socket.destroyed) return undefined;
    try {
      return { server: await this.#getServer(limits, session), session };
    } catch (error) {
      if (!hasReason(error, "SESSION_EXPIRED")) throw error;
      session.socket.destroy();
      return undefined;
    }
  }

  async #getServer(limits: CallLimits, session?: LocalSession): Promise<GetServerResponse__Output> {
    try {
      return await limits.guard(unary(this.#attempt(limits, session), deviceService.GetServer, {}));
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
