import { checkOptions } from "./arguments";
import { CALL_OPTIONS, type CallOptions } from "./call_limits";
import { checkDType, type DType } from "./dtype";
import type { ResidentTensor__Output } from "./generated/gpuyard/v1/ResidentTensor";
import { TRANSFER_OPTIONS, type TransferOptions } from "./job_options";
import type { NumericTensor } from "./tensor";
import { toDate } from "./wire";

/** @internal */
export interface ResidentHome {
  readonly connection: { readonly prefix: string };
  download(tensor: ResidentTensor, options: TransferOptions): Promise<NumericTensor>;
  free(tensor: ResidentTensor, options: CallOptions): Promise<void>;
}

/**
 * A tensor that stays on the server, on the device that made it. Any input takes one. Without a
 * name, it lasts until it is freed, its first handle is collected, or its pool closes.
 */
export class ResidentTensor {
  readonly id: string;
  readonly name: string | undefined;
  readonly dtype: DType;
  readonly shape: readonly number[];
  /** Such as "/device:GPU:1". */
  readonly device: string;
  readonly sizeBytes: number;
  /** The only user who can see, use or free it. */
  readonly owner: string;
  /** As of when this handle was made. Use and renewal postpone it for a tensor without a name. */
  readonly expireTime: Date;
  readonly #home: ResidentHome;

  /** @internal */
  constructor(message: ResidentTensor__Output, home: ResidentHome) {
    this.id = message.id;
    this.name = message.name || undefined;
    this.dtype = checkDType(message.dtype);
    this.shape = message.shape;
    this.device = home.connection.prefix + message.device;
    this.sizeBytes = message.sizeBytes;
    this.owner = message.owner;
    this.expireTime = toDate(message.expireTime);
    this.#home = home;
  }

  /** Copies the elements to this process. The tensor stays on the server. */
  async download(options: TransferOptions = {}): Promise<NumericTensor> {
    checkOptions(options, TRANSFER_OPTIONS);
    return this.#home.download(this, options);
  }

  /** Safe to repeat. Jobs that are using the tensor finish first. */
  async free(options: CallOptions = {}): Promise<void> {
    checkOptions(options, CALL_OPTIONS);
    return this.#home.free(this, options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.free();
  }
}
