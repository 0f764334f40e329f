import { hasSensors, loadHistory, memoryParts, memoryUsed, type Standing } from "../devices";
import { bytesOf, celsius, clock, percent, plural, shortName } from "../format";
import { link } from "../route";
import type { Device, DeviceHistory } from "../types";
import { Sparkline } from "./history";
import { Bar, Value } from "./layout";
import { State, toneOf } from "./state";

/** One device on the overview. */
export function Tile(props: { device: Device; standing: Standing; history?: DeviceHistory }) {
  const { device, standing, history } = props;
  const { state, users, note, until } = standing;

  // A CPU must not look like one more free GPU.
  const isIdleCpu = device.type === "CPU" && state === "idle";
  const name = shortName(device.name) || "GPU";
  const Tag = device.name ? "a" : "div";
  return (
    <li>
      <Tag
        class={`tile ${isIdleCpu ? "plain" : toneOf(state)}`}
        href={device.name ? link("device", { name: device.name }) : undefined}
      >
        <span class="tile-top">
          <strong>
            {/* The heading above a cluster's tiles shows their node. */}
            <span class="unseen">{name.slice(0, name.indexOf("/") + 1)}</span>
            {name.slice(name.indexOf("/") + 1)}
          </strong>
          <span class="model muted">{device.model}</span>
          {isIdleCpu ? <span class="state">idle</span> : <State state={state} />}
        </span>
        <span class="holder" title={device.state_cause}>
          {users.length > 0 && <strong>{users.join(", ")}</strong>}
          {until && <span> until {clock(until)}</span>}
          <span class="muted">
            {users.length > 0 && note && " · "}
            {note}
          </span>
        </span>
        <Sparkline values={history ? loadHistory(device, history) : []} />
        <Bar parts={memoryParts(device)} whole={device.memory_total_bytes} />
        <span class="readings">
          {hasSensors(device) ? (
            <span>
              <span class="word muted">load </span>
              <Value text={percent(device.utilization_percent)} />
            </span>
          ) : (
            <span>{device.emulated ? "emulated" : plural(device.cores, "core")}</span>
          )}
          <span>
            <span class="word muted">memory </span>
            {bytesOf(memoryUsed(device), device.memory_total_bytes)}
          </span>
          {hasSensors(device) && (
            <span>
              <Value text={celsius(device.temperature_celsius)} />
            </span>
          )}
        </span>
      </Tag>
    </li>
  );
}
