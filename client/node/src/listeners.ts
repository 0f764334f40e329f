// Finds out which accounts listen at an address of this machine. It needs Linux.
import { createHash } from "node:crypto";
import { lookup } from "node:dns/promises";
import { open, stat } from "node:fs/promises";
import { isIPv6, SocketAddress } from "node:net";
import { resolve } from "node:path";
import type { Address } from "./address";

const LISTEN = "0A";

/** A Unix socket or a loopback port. */
export interface LocalEndpoint {
  /** The same in all clients, and fit to be a file's name. */
  readonly name: string;
  /** The uids of those who listen there now. */
  listeners(): Promise<number[]>;
}

/** One spelling for each address. An IPv4 address that is mapped into IPv6 becomes IPv4. */
function canonical(ip: string): string {
  if (!isIPv6(ip)) return ip;
  return new SocketAddress({ address: ip, family: "ipv6" }).address.replace(/^::ffff:(?=.*\.)/, "");
}

/** /proc prints an address as 32-bit words in the machine's order, which is little-endian. */
function readProcAddress(hex: string): string {
  const bytes = Buffer.from(hex, "hex").swap32();
  if (bytes.length === 4) return bytes.join(".");
  return canonical(bytes.toString("hex").replace(/.{4}(?!$)/g, "$&:"));
}

/** The loopback address that a connection to `ip` reaches, as a list of one or none. */
function loopbackOf(ip: string): string[] {
  if (ip === "0.0.0.0") return ["127.0.0.1"];
  if (ip === "::" || ip === "::1") return ["::1"];
  return ip.startsWith("127.") ? [ip] : [];
}

function accepts(bound: string, wanted: string): boolean {
  return bound === wanted || bound === "::" || (bound === "0.0.0.0" && !isIPv6(wanted));
}

async function listenersIn(table: string, ips: string[], port: number): Promise<number[]> {
  // A kernel without IPv6 has no table for it.
  const file = await open(table).catch(() => undefined);
  if (file === undefined) return [];
  const uids: number[] = [];
  try {
    for await (const row of file.readLines()) {
      const [slot, local = "", , state, , , , uid] = row.trim().split(/\s+/);
      if (slot === "sl") continue;
      // The listeners come first, and a busy machine has very many other rows.
      if (state !== LISTEN) break;
      const [address = "", boundPort = ""] = local.split(":");
      if (parseInt(boundPort, 16) !== port) continue;
      if (ips.some((ip) => accepts(readProcAddress(address), ip))) uids.push(Number(uid));
    }
  } finally {
    await file.close();
  }
  return uids;
}

/** Undefined if the address is another machine's. */
export async function localEndpoint({ place }: Address): Promise<LocalEndpoint | undefined> {
  if ("path" in place) {
    const path = resolve(place.path);
    return {
      name: `unix-${createHash("sha256").update(path).digest("hex").slice(0, 16)}`,
      listeners: () =>
        stat(place.path).then(
          ({ uid }) => [uid],
          () => [],
        ),
    };
  }
  // A name that only a proxy can look up is not this machine's.
  const found = await lookup(place.host, { all: true }).catch(() => []);
  const ips = found.flatMap(({ address }) => loopbackOf(canonical(address)));
  if (ips.length === 0) return undefined;
  const read = (table: string) => listenersIn(table, ips, place.port);
  return {
    name: `tcp-${place.port}`,
    listeners: async () =>
      (await Promise.all(["/proc/net/tcp", "/proc/net/tcp6"].map(read))).flat(),
  };
}
