import type { ClientReadableStream } from "@grpc/grpc-js";
import type { CallLimits, Work } from "./call_limits";
import { type Attempt, type Connection, isUnavailable, translate } from "./connection";
import { type DeviceList, deviceList } from "./devices";
import { hasReason } from "./errors";
import type { WatchDevicesRequest } from "./generated/gpuyard/v1/WatchDevicesRequest";
import type { WatchDevicesResponse__Output as Update } from "./generated/gpuyard/v1/WatchDevicesResponse";
import { deviceService } from "./wire";

/** One WatchDevices call. A slow reader gets the latest list, not a backlog of stale ones. */
class Watch {
  readonly #call: ClientReadableStream<Update>;
  #unread: Update | undefined;
  #failure: Error | undefined;
  #ended = false;
  #wake = () => {};

  constructor({ client, metadata, options }: Attempt, request: WatchDevicesRequest) {
    const { path, requestSerialize, responseDeserialize } = deviceService.WatchDevices;
    this.#call = client.makeServerStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      metadata,
      options,
    );
    this.#call.on("data", (update: Update) => {
      this.#unread = update;
      this.#wake();
    });
    this.#call.on("error", (error) => (this.#failure = error));
    this.#call.on("status", () => {
      this.#ended = true;
      this.#wake();
    });
  }

  /** Gives undefined once the server has ended the call. */
  readonly next: Work<Update | undefined> = (resolve, reject) => {
    this.#wake = () => {
      const update = this.#unread;
      if (update === undefined && !this.#ended) return;
      this.#unread = undefined;
      this.#wake = () => {};
      if (update === undefined && this.#failure) reject(this.#failure);
      else resolve(update);
    };
    this.#wake();
    return () => this.cancel();
  };

  cancel(): void {
    this.#call.cancel();
  }
}

const REOPEN_PAUSE_MS = 20;

/** Carries on across a restart of the server. */
export async function* watchDevices(
  connection: Connection,
  request: WatchDevicesRequest,
  limits: CallLimits,
): AsyncGenerator<DeviceList, void> {
  for (;;) {
    let watch!: Watch;
    let update = await connection.retrying<Update | undefined>(
      limits,
      (attempt) => (resolve, reject) => {
        watch = new Watch(attempt, request);
        return watch.next(resolve, reject);
      },
    );
    try {
      for (; update; update = await limits.guard(watch.next))
        yield deviceList(update.devices, update.notes);
    } catch (thrown) {
      const error = translate(thrown, connection.address, limits);
      if (!isUnavailable(error) && !hasReason(error, "SESSION_EXPIRED")) throw error;
    } finally {
      watch.cancel();
    }
    await limits.sleep(REOPEN_PAUSE_MS);
  }
}
