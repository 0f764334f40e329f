// A gRPC channel that connects only once. Left alone, gRPC would reconnect silently, and send calls
// to whoever had taken the address meanwhile.
import { type ChannelCredentials, Client, connectivityState, credentials } from "@grpc/grpc-js";
import type { Address, Credentials } from "./address";
import { MAX_TIMER_MS } from "./arguments";
import { invalid } from "./errors";

export const FIRST_RETRY_MS = 20;
export const LONGEST_RETRY_MS = 250;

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

export class Link {
  readonly client: Client;
  #isOpen = true;

  constructor({ target, isLocal, tls }: Address, keepaliveMs: number) {
    this.client = new Client(target, channelCredentials(tls), {
      ...(tls?.server_name && { "grpc.ssl_target_name_override": tls.server_name }),
      "grpc.enable_http_proxy": isLocal ? 0 : 1,
      "grpc.keepalive_time_ms": Math.min(keepaliveMs, MAX_TIMER_MS),
      "grpc.max_receive_message_length": -1,
      // HTTP/2's default of 64 KiB would make every chunk wait for many round trips.
      "grpc-node.flow_control_window": 16 * 1024 * 1024,
      // Connection makes the retries, so that an upload can start again without being buffered.
      "grpc.enable_retries": 0,
      "grpc.initial_reconnect_backoff_ms": FIRST_RETRY_MS,
      "grpc.max_reconnect_backoff_ms": LONGEST_RETRY_MS,
      "grpc.use_local_subchannel_pool": 1,
      "grpc.service_config_disable_resolution": 1,
      "grpc.enable_channelz": 0,
    });
    this.#watch(connectivityState.IDLE);
  }

  /** False once its connection has ended. No call may start on it then. */
  get isOpen(): boolean {
    return this.#isOpen;
  }

  /** Calls that have been sent go on, so a server that is draining can still answer them. */
  close(): void {
    if (!this.#isOpen) return;
    this.#isOpen = false;
    // gRPC may be in the middle of a change of state. It cannot connect before a microtask runs.
    queueMicrotask(() => this.client.close());
  }

  #watch(state: connectivityState): void {
    const channel = this.client.getChannel();
    channel.watchConnectivityState(state, Infinity, () => {
      if (state === connectivityState.READY) this.close();
      else if (this.#isOpen) this.#watch(channel.getConnectivityState(false));
    });
  }
}
