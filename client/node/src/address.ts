// Where the servers are: an address, a list, a DNS name or a connection file (docs/security.md).
import { lookup } from "node:dns/promises";
import { open } from "node:fs/promises";
import { isIP } from "node:net";
import { hostname, networkInterfaces } from "node:os";
import { isRecord, show } from "./arguments";
import { invalid, makeError } from "./errors";

const MAX_FILE_BYTES = 1024 * 1024;
const DNS_ANSWER_MS = 500;
const CREDENTIALS = ["token", "server_name", "ca", "client_certificate", "client_key"] as const;

/** A connection file's keys. The last three are PEM. */
export type Credentials = Partial<Record<(typeof CREDENTIALS)[number], string>>;

export interface Address {
  readonly text: string;
  /** gRPC's name for it. */
  readonly target: string;
  readonly place: { readonly path: string } | { readonly host: string; readonly port: number };
  /** Whether a proxy could only be in its way. */
  readonly isLocal: boolean;
  readonly tls?: Credentials;
  /** Set if it came from dns:NAME:PORT. */
  readonly dns?: DnsNodes;
}

/** The nodes of one DNS name. Each keeps its task when its address changes. */
class DnsNodes {
  readonly #taken: Set<string>;
  #latest: Promise<string[]>;
  #nextLookup = performance.now() + DNS_ANSWER_MS;

  constructor(
    private readonly name: string,
    private readonly port: string,
    found: string[],
  ) {
    this.#taken = new Set(found);
    this.#latest = Promise.resolve(found);
  }

  /** The name's addresses. None while the name server fails, so that every node stays put. */
  lookUp(): Promise<string[]> {
    if (performance.now() >= this.#nextLookup) {
      this.#nextLookup = performance.now() + DNS_ANSWER_MS;
      this.#latest = nodesNamed(this.name, this.port).catch(() => []);
    }
    return this.#latest;
  }

  /** Gives `node` a new one of the `latest` addresses, if its own is not among them. */
  follow(node: Address, latest: string[]): Address {
    const free = latest.find((text) => !this.#taken.has(text));
    if (latest.includes(node.text) || free === undefined) return node;
    this.#taken.delete(node.text);
    this.#taken.add(free);
    return { ...parseAddress(free, node.tls), dns: this };
  }
}

export function defaultAddress(): string {
  return process.env.GPUYARD_ADDRESS || "127.0.0.1:7460";
}

function isOwnAddress(ip: string): boolean {
  if (/^((::ffff:)?127\.|(0\.0\.0\.0|::1?)$)/.test(ip)) return true;
  try {
    return Object.values(networkInterfaces()).some((list) =>
      list?.some(({ address }) => address === ip),
    );
  } catch {
    return false; // Some sandboxes hide the interfaces.
  }
}

function isThisMachine(host: string): boolean {
  if (isIP(host)) return isOwnAddress(host);
  return /(^|\.)localhost\.?$/.test(host) || host === hostname().toLowerCase();
}

function parseAddress(text: unknown, tls?: Credentials): Address {
  if (typeof text === "string") {
    if (/^unix:./.test(text))
      return {
        text,
        target: text,
        place: { path: text.slice("unix:".length) },
        isLocal: true,
        tls,
      };
    const [, ipv6, name, port] = /^(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})$/.exec(text) ?? [];
    const host = ipv6 ?? name;
    if (host !== undefined && Number(port) > 0 && Number(port) < 65536) {
      const place = { host, port: Number(port) };
      return {
        text,
        target: `dns:${text}`,
        place,
        isLocal: isThisMachine(host.toLowerCase()),
        tls,
      };
    }
  }
  throw invalid(
    "INVALID_ADDRESS",
    `${show(text)} is not an address; write host:port, unix:PATH or FILE.json`,
  );
}

async function readStart(path: string): Promise<string> {
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(MAX_FILE_BYTES));
    return new TextDecoder().decode(buffer.subarray(0, bytesRead));
  } finally {
    await file.close();
  }
}

/** Its errors quote nothing from the file, which holds secrets. */
async function readConnectionFile(path: string): Promise<[unknown[], Credentials]> {
  const refuse = (cause: string) =>
    invalid(
      "INVALID_ADDRESS",
      `cannot use the connection file ${show(path)}: ${cause}; \`gpuyard access add\` writes one`,
      { address: path },
    );
  let content: unknown;
  try {
    content = JSON.parse(await readStart(path));
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw refuse((error as Error).message);
  }
  if (!isRecord(content)) throw refuse("it is not a JSON object of at most 1 MiB");
  const { addresses } = content;
  if (!Array.isArray(addresses) || addresses.length === 0)
    throw refuse("it has no list of `addresses`");
  const tls: Credentials = {};
  for (const key of CREDENTIALS) {
    const value = content[key];
    if (value !== undefined && typeof value !== "string")
      throw refuse(`\`${key}\` is not a string`);
    tls[key] = value || undefined;
  }
  if (!/^[!-~]*$/.test(tls.token ?? "")) throw refuse("`token` has a character that no token has");
  if (!tls.client_certificate !== !tls.client_key)
    throw refuse("`client_certificate` and `client_key` go together");
  if (
    [tls.ca, tls.client_certificate, tls.client_key].some(
      (pem) => pem && !pem.includes("-----BEGIN "),
    )
  )
    throw refuse("certificates and keys must be PEM text, not paths");
  return [addresses, tls];
}

/** Sorted, so that all clients number the nodes alike. A node may have both kinds of address. */
async function nodesNamed(name: string, port: string): Promise<string[]> {
  const found = await lookup(name, { all: true }).catch(({ message }: Error) => {
    throw makeError(
      "UNAVAILABLE",
      "SERVER_UNREACHABLE",
      `cannot look up ${name} (${message}); check the name`,
      {
        fields: { address: `dns:${name}:${port}` },
      },
    );
  });
  const v4 = found.filter(({ family }) => family === 4).map(({ address }) => address);
  const hosts = v4.length > 0 ? v4 : found.map(({ address }) => `[${address}]`);
  return [...new Set(hosts.map((host) => `${host}:${port}`))].sort();
}

async function expand(entry: unknown, tls?: Credentials): Promise<Address[]> {
  const [, name, port] = (typeof entry === "string" && /^dns:([^:]*):([^:]*)$/.exec(entry)) || [];
  if (name === undefined || port === undefined) return [parseAddress(entry, tls)];
  parseAddress(`${name}:${port}`);
  const found = await nodesNamed(name, port);
  const dns = new DnsNodes(name, port, found);
  const named = tls && { ...tls, server_name: tls.server_name ?? name };
  return found.map((one) => ({ ...parseAddress(one, named), dns }));
}

/** The nodes, in the order of their tasks. */
export async function resolveAddress(text: unknown): Promise<Address[]> {
  // A socket's path may have a comma.
  if (typeof text !== "string" || (text.startsWith("unix:") && !text.includes(",unix:")))
    return [parseAddress(text)];
  const isFile = text.endsWith(".json") && !text.startsWith("unix:");
  const [entries, tls] = isFile ? await readConnectionFile(text) : [text.split(",")];
  return (await Promise.all(entries.map((entry) => expand(entry, tls)))).flat();
}
