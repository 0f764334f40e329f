import { MAX_TIMER_MS } from "./arguments";
import type { Connection } from "./connection";
import type { ResidentTensor } from "./resident";
import { tensorService, toMilliseconds } from "./wire";

const SHORTEST_INTERVAL_MS = 10;
const RENEW_TIMEOUT_MS = 5000;
const DISCARD_TIMEOUT_MS = 1000;

/**
 * Renews a pool's unnamed resident tensors while their handles live, and then frees them. Its calls
 * never wait for an absent server, since that would hold the process open.
 */
export class Upkeep {
  readonly #connection: Connection;
  readonly #ids = new Set<string>();
  readonly #handles = new FinalizationRegistry<string>((id) => this.#onCollected(id));
  readonly #collected: string[] = [];
  #intervalMs = RENEW_TIMEOUT_MS;
  /** The server that the timer is set for. One that has restarted may want another interval. */
  #instanceId: string | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  adopt(tensor: ResidentTensor): void {
    this.#ids.add(tensor.id);
    this.#handles.register(tensor, tensor.id);
    const instanceId = this.#connection.server?.instanceId;
    if (instanceId !== this.#instanceId) this.#schedule(0);
    this.#instanceId = instanceId;
  }

  forget(id: string): void {
    this.#ids.delete(id);
  }

  /** Frees tensors if that is quickly done, and else leaves them to expire. */
  async discard(ids: string[]): Promise<void> {
    if (ids.length === 0) return;
    for (const id of ids) this.forget(id);
    const limits = this.#connection.limits({
      timeoutMs: this.#connection.cleanupMs(DISCARD_TIMEOUT_MS),
    });
    await this.#connection.call(tensorService.FreeTensors, { ids }, limits, 0).catch(() => {});
  }

  discardAll(): Promise<void> {
    clearTimeout(this.#timer);
    return this.discard([...this.#ids]);
  }

  /** The handles that one collection finds share one call. */
  #onCollected(id: string): void {
    if (!this.#ids.has(id) || this.#collected.push(id) > 1) return;
    setTimeout(() => void this.discard(this.#collected.splice(0))).unref();
  }

  #schedule(delayMs: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => void this.#renew(), Math.min(delayMs, MAX_TIMER_MS)).unref();
  }

  async #renew(): Promise<void> {
    if (this.#ids.size === 0) {
      this.#instanceId = undefined;
      return;
    }
    try {
      const limits = this.#connection.limits({ timeoutMs: RENEW_TIMEOUT_MS });
      const request = { ids: [...this.#ids] };
      const answer = await this.#connection.call(tensorService.RenewTensors, request, limits, 0);
      this.#intervalMs = Math.max(toMilliseconds(answer.renewAfter), SHORTEST_INTERVAL_MS);
      this.#schedule(this.#intervalMs);
    } catch {
      // If the tensors do expire, their next use says so.
      this.#schedule(Math.min(this.#intervalMs, RENEW_TIMEOUT_MS));
    }
  }
}
