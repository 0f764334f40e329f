// The channel to one server: who we are to it, and what happens when it goes away.
import { type CallOptions as GrpcOptions, Client, credentials, Metadata } from "@grpc/grpc-js";
import { parseAddress } from "./address";
import { MAX_TIMER_MS } from "./arguments";
import { CallLimits, type CallOptions, type Work } from "./call_limits";
import { GpuyardError, hasReason, makeError } from "./errors";
import type { GetServerResponse__Output } from "./generated/gpuyard/v1/GetServerResponse";
import { type LocalSession, openLocalSession } from "./local_session";
import { deviceService, fromServiceError, isServiceError } from "./wire";

/** ConnectOptions explains these. */
interface Timings {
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

/** Gives gRPC's errors our types. */
export function translate(error: unknown, address: string, limits: CallLimits): unknown {
  if (!isServiceError(error)) return error;
  const ours = fromServiceError(error);
  if (ours.reason === "" && ours.code === "DEADLINE_EXCEEDED") return limits.timeoutError();
  // CANCELLED here is a stopping server's reset: calls that we cancel have failed already.
  if (ours.reason !== "" || !["UNAVAILABLE", "CANCELLED"].includes(ours.code)) return ours;
  const detail = error.details.replace(/\.? Resolution note: *$/, "");
  const message = `cannot reach a gpuyard server at ${address}; start gpuyard-server there, or use local() for a private one (${detail})`;
  return makeError("UNAVAILABLE", "SERVER_UNREACHABLE", message, { fields: { address } });
}

export function isUnavailable(error: unknown): boolean {
  return error instanceof GpuyardError && error.code === "UNAVAILABLE";
}

export class Connection {
  readonly #client: Client;
  readonly #closed = new AbortController();
  readonly #connectTimeoutMs: number;
  readonly #reconnectMs: number;
  #identity: Identity | undefined;
  #identityInDoubt = false;
  #handshake: Promise<Identity> | undefined;

  constructor(
    readonly address: string,
    options: Timings,
  ) {
    const { target, isLocal } = parseAddress(address);
    this.#connectTimeoutMs = options.connectTimeoutMs ?? 5000;
    this.#reconnectMs = options.reconnectMs ?? 3000;
    this.#client = new Client(target, credentials.createInsecure(), {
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
  get server(): GetServerResponse__Output {
    return this.#identity!.server;
  }

  /** Fails at once, with no retry, if nothing answers. */
  async open(options: CallOptions): Promise<void> {
    try {
      await this.limits(options).join(this.#identify());
    } catch (error) {
      this.close();
      throw error;
    }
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
        if (waitedMs >= reconnectMs || hasReason(error, "SERVER_SILENT")) throw error;
        const pauseMs = Math.min(FIRST_RETRY_MS + waitedMs, LONGEST_RETRY_MS);
        waitedMs += pauseMs;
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
    if (session) metadata.set("authorization", `Bearer ${session.token}`);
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
      const session = await openLocalSession(server.instanceId);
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
      throw makeError("UNAVAILABLE", "SERVER_SILENT", message, {
        fields: { address: this.address },
      });
    }
  }
}
