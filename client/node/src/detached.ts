import { checkOptions } from "./arguments";
import { CALL_OPTIONS, type CallOptions } from "./call_limits";
import type { Connection, Method } from "./connection";
import { readResult } from "./job";
import { TRANSFER_OPTIONS, type TransferOptions } from "./job_options";
import { fetchAnswer } from "./job_transport";
import type { Result } from "./results";
import { type JobInfo, readJob } from "./status";
import { detachedService } from "./wire";

/** A job from `Pool.submit` or `Pool.job`. It goes on without this handle, or this process. */
export class DetachedJob<Name extends string = string> {
  readonly id: string;
  readonly #connection: Connection;
  readonly #warn: (warnings: readonly string[]) => void;

  /** @internal */
  constructor(id: string, connection: Connection, warn: (warnings: readonly string[]) => void) {
    this.id = id;
    this.#connection = connection;
    this.#warn = warn;
  }

  /** Its state now. */
  async info(options: CallOptions = {}): Promise<JobInfo> {
    const { job } = await this.#call(detachedService.GetJob, options);
    return readJob(job!, this.#connection.prefix);
  }

  /** Waits, and gives its result or its error. `signal` and `timeoutMs` leave it running. */
  async result(options: TransferOptions = {}): Promise<Result<Name>> {
    checkOptions(options, TRANSFER_OPTIONS);
    const { response, download } = await fetchAnswer(
      this.#connection,
      this.id,
      (progress) => options.onProgress?.({ ...progress, scalars: {} }),
      this.#connection.limits(options),
    );
    const result = readResult(response, download.finish());
    this.#warn(result.warnings);
    return result;
  }

  /** Stops it. One that has ended stays as it is. */
  async cancel(options: CallOptions = {}): Promise<void> {
    await this.#call(detachedService.CancelJob, options);
  }

  /** Stops it, and deletes its result before that expires. */
  async delete(options: CallOptions = {}): Promise<void> {
    await this.#call(detachedService.DeleteJob, options);
  }

  #call<Response>(
    method: Method<{ id?: string }, Response>,
    options: CallOptions,
  ): Promise<Response> {
    checkOptions(options, CALL_OPTIONS);
    return this.#connection.call(method, { id: this.id }, this.#connection.limits(options));
  }
}
