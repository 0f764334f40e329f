// Cancellation and deadlines, which cover the whole of a call: its waits and retries too.
import { MAX_TIMER_MS } from "./arguments";
import { type GpuyardError, makeError } from "./errors";
import { readTimeSpan, type TimeSpan } from "./time_text";

export interface CallOptions {
  /** Aborting it stops the work on the server, and rejects with a CancelledError. */
  signal?: AbortSignal;
  /** After this long the work stops, and the call rejects with a DeadlineExceededError. */
  timeoutMs?: TimeSpan;
}

export const CALL_OPTIONS = { signal: "signal", timeoutMs: "time" } as const;

// One listener for each signal, since Node warns of a leak at the eleventh.
const abortHandlers = new WeakMap<AbortSignal, Set<() => void>>();

function handlersOf(signal: AbortSignal): Set<() => void> {
  const known = abortHandlers.get(signal);
  if (known) return known;
  const handlers = new Set<() => void>();
  signal.addEventListener("abort", () => handlers.forEach((handle) => handle()), { once: true });
  abortHandlers.set(signal, handlers);
  return handlers;
}

/** Starts some work, and returns what stops it early. */
export type Work<T> = (
  resolve: (value: T) => void,
  reject: (error: unknown) => void,
) => (() => void) | undefined;

export class CallLimits {
  /** In milliseconds since the epoch, or Infinity. */
  deadline: number;
  /** False while the caller has another server to turn to if this one is away. */
  retries = true;
  /** What the error will name if the time runs out now. Whoever waits sets it. */
  waitingFor = "its turn";
  #timeoutMs: number;
  readonly #closed: AbortSignal;
  readonly #startedClosed: boolean;
  readonly #options: CallOptions;

  /** `closed` aborts when the pool closes. */
  constructor(closed: AbortSignal, options: CallOptions) {
    const timeoutMs = readTimeSpan(options.timeoutMs ?? Infinity, "timeoutMs");
    this.deadline = timeoutMs > MAX_TIMER_MS ? Infinity : Date.now() + Math.ceil(timeoutMs);
    this.#timeoutMs = timeoutMs;
    this.#closed = closed;
    this.#startedClosed = closed.aborted;
    this.#options = options;
  }

  /** Backs up a timeout that the server keeps, in case it says nothing. */
  limit(timeoutMs: number, graceMs: number): void {
    const totalMs = Math.ceil(timeoutMs + graceMs);
    if (totalMs > MAX_TIMER_MS || Date.now() + totalMs >= this.deadline) return;
    this.deadline = Date.now() + totalMs;
    this.#timeoutMs = timeoutMs;
  }

  /** `verdict` is the server's error, if it ended the job and so knows what that waited for. */
  timeoutError(verdict?: GpuyardError): Error {
    const cause = verdict ? `: ${verdict.message}` : ` while waiting for ${this.waitingFor}`;
    const message = `the call passed its timeout of ${this.#timeoutMs} ms${cause}`;
    const fields = verdict?.fields ?? { waiting_for: this.waitingFor };
    return makeError("DEADLINE_EXCEEDED", "TIMEOUT", message, { fields });
  }

  /** Throws if the call must not go on. */
  check(): void {
    const error = this.#cancellation() ?? (Date.now() >= this.deadline && this.timeoutError());
    if (error) throw error;
  }

  /** Does `work`, unless or until the call is cancelled, or out of time by `graceMs`. */
  async guard<T>(work: Work<T>, graceMs = 0): Promise<T> {
    this.check();
    const { promise, resolve, reject } = settleable<T>();
    const stop = work(resolve, reject);
    const interrupt = () => {
      reject(this.#cancellation() ?? this.timeoutError());
      stop?.();
    };
    const watched = [this.#closed, this.#options.signal].flatMap((signal) =>
      signal ? [handlersOf(signal)] : [],
    );
    for (const handlers of watched) handlers.add(interrupt);
    const timer =
      this.deadline < Infinity
        ? setTimeout(interrupt, Math.min(this.deadline + graceMs - Date.now(), MAX_TIMER_MS))
        : undefined;
    try {
      return await promise;
    } finally {
      clearTimeout(timer);
      for (const handlers of watched) handlers.delete(interrupt);
    }
  }

  /** Waits for work that other calls may share, and so must not be stopped. */
  join<T>(shared: Promise<T>, waitingFor = this.waitingFor): Promise<T> {
    this.waitingFor = waitingFor;
    shared.catch(() => {}); // It may fail after every caller has left.
    return this.guard((resolve, reject) => void shared.then(resolve, reject));
  }

  sleep(milliseconds: number): Promise<void> {
    return this.guard((resolve) => {
      const timer = setTimeout(resolve, milliseconds);
      return () => clearTimeout(timer);
    });
  }

  #cancellation(): Error | undefined {
    const { signal } = this.#options;
    if (signal?.aborted) {
      return makeError("CANCELLED", "SIGNAL_ABORTED", "the call was aborted", {
        cause: signal.reason,
      });
    }
    if (this.#startedClosed)
      return makeError("FAILED_PRECONDITION", "POOL_CLOSED", "the pool is closed");
    return this.#closed.aborted
      ? makeError("CANCELLED", "POOL_CLOSED", "the pool was closed during the call")
      : undefined;
  }
}

/** Promise.withResolvers, which Node 20 lacks. */
function settleable<T>() {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((...settlers) => ([resolve, reject] = settlers));
  return { promise, resolve, reject };
}
