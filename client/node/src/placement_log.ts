import { checkOptions } from "./arguments";
import type { Report } from "./results";
import { printable, secondsText, sizeText, table } from "./text";

const MAX_LOGGED_NODES = 200;

function deviceLabel({ device, emulated }: { device: string; emulated: boolean }): string {
  return emulated ? `${device} (emulated)` : device;
}

function entries({ placement, copies, summarized }: Report, detail: boolean): string[] {
  if (summarized)
    return ["Nodes and copies were left out for the graph's size; run or plan it with `detail`."];
  if (!detail && placement.length > MAX_LOGGED_NODES)
    return ["Summarised by device; { detail: true } lists each node and copy."];
  const nodes = placement.map((entry) => ({
    NODE: entry.node,
    OP: entry.op,
    DEVICE: deviceLabel(entry),
    "SPLIT OVER": entry.splitOver.map((device) => device.replace("/device:", "")).join(" "),
    "PART OF": entry.partOf,
    REASON: entry.reason,
  }));
  const moves = copies.map(({ node, source, destination, sizeBytes }) => ({
    "COPY OF": node,
    FROM: source,
    TO: destination,
    SIZE: sizeText(sizeBytes),
  }));
  return [table(nodes), table(moves)];
}

/** A result's or a plan's whole account. Over 200 nodes are summarised by device, unless `detail`. */
export function placementLog(
  report: Report & { readonly runSeconds?: number },
  options: { detail?: boolean } = {},
): string {
  checkOptions(options, { detail: "flag" });
  const { runSeconds } = report;
  const devices = report.devices.map((entry) => ({
    DEVICE: deviceLabel(entry),
    NODES: String(entry.nodes),
    PREDICTED: secondsText(entry.predictedSeconds),
    MEASURED: entry.measuredSeconds === null ? "" : secondsText(entry.measuredSeconds),
    "COPIED IN": sizeText(entry.bytesIn),
    "COPIED OUT": sizeText(entry.bytesOut),
  }));
  const took = runSeconds === undefined ? "" : `; took ${secondsText(runSeconds)}`;
  const parts = [
    ...entries(report, options.detail ?? false),
    table(devices),
    table(report.memory.map((use) => ({ MEMORY: use.device, PEAK: sizeText(use.peakBytes) }))),
    ...report.shortcuts.map((text) => `Shortcut: ${printable(text)}`),
    ...report.warnings.map((text) => `Warning: ${printable(text)}`),
    `Predicted to take ${secondsText(report.predictedSeconds)}${took}.`,
  ];
  return parts.filter((part) => part !== "").join("\n\n");
}
