import { isIP } from "node:net";
import { hostname, networkInterfaces } from "node:os";
import { show } from "./arguments";
import { invalid } from "./errors";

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

/** gRPC's name for an address, and whether a proxy could only be in its way. */
export function parseAddress(address: unknown): { target: string; isLocal: boolean } {
  if (typeof address === "string") {
    if (/^unix:./.test(address)) return { target: address, isLocal: true };
    const [, ipv6, name, port] = /^(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})$/.exec(address) ?? [];
    const host = ipv6 ?? name;
    if (host !== undefined && Number(port) > 0 && Number(port) < 65536) {
      return { target: `dns:${address}`, isLocal: isThisMachine(host.toLowerCase()) };
    }
  }
  throw invalid(
    "INVALID_ADDRESS",
    `${show(address)} is not an address; write host:port or unix:PATH`,
  );
}
