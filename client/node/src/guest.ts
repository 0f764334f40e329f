// The identity of a client that has neither TLS nor a local session (docs/security.md).
import { createHmac, randomBytes } from "node:crypto";
import { makeError } from "./errors";
import { readOrCreate, statePath } from "./state_folder";

const newSecret = () => randomBytes(32).toString("hex");
let processSecret: string | undefined;

export class Guest {
  readonly #header: string;
  readonly #secret: string;

  private constructor(header: string, secret: string) {
    this.#header = header;
    this.#secret = secret;
  }

  /** Uses the user's secret, or one that ends with this process if none can be stored. */
  static async load(): Promise<Guest> {
    const file = statePath("key");
    const secret = await readOrCreate(file, newSecret());
    if (file === undefined || secret === undefined)
      return new Guest("gpuyard-process-key", (processSecret ??= newSecret()));
    if (/^[0-9a-f]{64}$/.test(secret)) return new Guest("gpuyard-client-key", secret);
    throw makeError(
      "FAILED_PRECONDITION",
      "BAD_CLIENT_KEY",
      `${file} must hold 64 lower-case hexadecimal digits; restore it, or delete it to get a new identity, which cannot reach the old one's tensors, jobs and leases`,
      { fields: { file } },
    );
  }

  /** Each server gets a key of its own, so that it cannot pose as this user to another. */
  headerFor(nodeId: string): [name: string, value: string] {
    return [this.#header, createHmac("sha256", this.#secret).update(nodeId).digest("hex")];
  }
}
