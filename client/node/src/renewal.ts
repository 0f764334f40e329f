import { MAX_TIMER_MS } from "./arguments";
import type { Connection } from "./connection";
import type { ResidentTensor } from "./resident";
import { tensorService, toMilliseconds } from "./wire";

const SHORTEST_INTERVAL_MS = 10;
const RETRY_MS = 5000;

/** Renews unnamed resident tensors while their handles live, without keeping the process alive. */
export class Renewal {
  readonly #connection: Connection;
  readonly #handles = new Map<string, WeakRef<ResidentTensor>>();
  #intervalMs = RETRY_MS;
  /** The server that gave the interval. One that has restarted may want another. */
  #instanceId: string | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  add(tensor: ResidentTensor): void {
    this.#handles.set(tensor.id, new WeakRef(tensor));
    const { instanceId } = this.#connection.server;
    if (instanceId !== this.#instanceId) this.#schedule(0);

    this.#instanceId = instanceId;
  }

  remove(id: string): void {
    this.#handles.delete(id);
  }

  stop(): void {
    this.#handles.clear();
    clearTimeout(this.#timer);
  }

  #schedule(delayMs: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => void this.#renew(), Math.min(delayMs, MAX_TIMER_MS)).unref();
  }

  async #renew(): Promise<void> {
    for (const [id, handle] of this.#handles) if (!handle.deref()) this.#handles.delete(id);
    if (this.#handles.size === 0) {
      this.#instanceId = undefined;
      return;
    }
    try {
      const limits = this.#connection.limits({ timeoutMs: RETRY_MS });
      const request = { ids: [...this.#handles.keys()] };
      // No waiting for an absent server here, since that would hold the process open.
      const { renewAfter } = await this.#connection.call(
        tensorService.RenewTensors,
        request,
        limits,
        0,
      );
      this.#intervalMs = Math.max(toMilliseconds(renewAfter), SHORTEST_INTERVAL_MS);
      this.#schedule(this.#intervalMs);
    } catch {
      // If the tensors do expire, their next use says so.
      this.#schedule(Math.min(this.#intervalMs, RETRY_MS));
    }
  }
}
