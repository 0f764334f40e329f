// Calls whose answers each tell the latest state of something.
import type { ClientReadableStream } from "@grpc/grpc-js";
import type { CallLimits, Work } from "./call_limits";
import { type Attempt, type Connection, isUnavailable, type Method, translate } from "./connection";
import { hasReason } from "./errors";

/** One call. A slow reader gets the latest answer, not a backlog of stale ones. */
class Stream<Request, Update> {
  readonly #call: ClientReadableStream<Update>;
  #unread: Update | undefined;
  #failure: Error | undefined;
  #ended = false;
  #wake = () => {};

  constructor(
    { client, metadata, options }: Attempt,
    { path, requestSerialize, responseDeserialize }: Method<Request, Update>,
    request: Request,
  ) {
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
    // Not "status", which may be told before the last answer.
    const end = (failure?: Error) => {
      this.#failure ??= failure;
      this.#ended = true;
      this.#wake();
    };
    this.#call.on("error", end).on("end", end);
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

export const REOPEN_PAUSE_MS = 20;

/** Yields a call's answers until the server ends it. A call that breaks is made again. */
export async function* followStream<Request, Update>(
  connection: Connection,
  method: Method<Request, Update>,
  requestFor: (attempt: Attempt) => NoInfer<Request>,
  limits: CallLimits,
): AsyncGenerator<Update, void> {
  for (;;) {
    let stream!: Stream<Request, Update>;
    let update = await connection.retrying<Update | undefined>(
      limits,
      (attempt) => (resolve, reject) => {
        stream = new Stream(attempt, method, requestFor(attempt));
        return stream.next(resolve, reject);
      },
    );
    try {
      for (; update; update = await limits.guard(stream.next)) yield update;
      return;
    } catch (thrown) {
      const error = translate(thrown, connection.address, limits);
      if (!isUnavailable(error) && !hasReason(error, "SESSION_EXPIRED")) throw error;
    } finally {
      stream.cancel();
    }
    await limits.sleep(REOPEN_PAUSE_MS);
  }
}
