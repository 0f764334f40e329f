// One device: its readings now and in the past, and who is on it.
import { useApi } from "../api";
import { hasSensors, isOn, loadHistory, memoryUsed } from "../devices";
import { bytes, bytesOf, celsius, count, percent, shortName, UNKNOWN, watts } from "../format";
import { Drain } from "../parts/actions";
import { Chart } from "../parts/chart";
import { DeviceLinks } from "../parts/device_links";
import { Findings } from "../parts/findings";
import { StateStrip } from "../parts/history";
import { Choice, Empty, Facts, Heading, Loaded, Notice, Panel } from "../parts/layout";
import { Bookings, HeldLeases } from "../parts/lease_tables";
import { State } from "../parts/state";
import { Table } from "../parts/table";
import { changeQuery, link, type Route } from "../route";
import type { Device, DeviceHistory, Finding, Lease } from "../types";

const PERIODS: [string, string][] = [
  ["1h", "Hour"],
  ["1d", "Day"],
  ["30d", "Month"],
];

function History({ device, period }: { device: Device; period: string }) {
  const answer = useApi<{ history: [DeviceHistory] }>(
    "history",
    { device: device.name, since: period },
    10,
  );
  const choice = (
    <Choice
      label="Period"
      options={PERIODS}
      value={period}
      onChange={(it) => changeQuery({ period: it })}
    />
  );
  const sensors = hasSensors(device);
  return (
    <Panel title="History" controls={choice}>
      <Loaded answer={answer}>
        {({ history: [history] }) => (
          <>
            <StateStrip history={history} />
            <div class="charts">
              <Chart
                title={sensors ? "Load" : "Time with jobs"}
                history={history}
                values={loadHistory(device, history)}
                format={percent}
                top={100}
              />
              <Chart
                title="Memory"
                history={history}
                values={history.memory_used_bytes}
                format={bytes}
                top={device.memory_total_bytes}
              />
              {sensors && (
                <Chart
                  title="Temperature"
                  history={history}
                  values={history.temperature_celsius}
                  format={celsius}
                  top={100}
                />
              )}
              {sensors && (
                <Chart
                  title="Power"
                  history={history}
                  values={history.power_watts}
                  format={watts}
                  top={device.power_limit_watts ?? 100}
                />
              )}
            </div>
          </>
        )}
      </Loaded>
    </Panel>
  );
}

function Processes({ device: { processes } }: { device: Device }) {
  return (
    <Panel title="Processes">
      {processes?.length ? (
        <Table
          rows={processes}
          keyOf={(it) => `${it.pid} ${processes.indexOf(it)}`}
          columns={[
            { title: "User", kind: "key", cell: (it) => it.user || UNKNOWN },
            { title: "Kind", kind: "key", cell: (it) => it.kind },
            { title: "Command", kind: "text", cell: (it) => it.command || UNKNOWN },
            { title: "PID", kind: "number", cell: (it) => String(it.pid) },
            { title: "Memory", kind: "number", cell: (it) => bytes(it.memory_bytes) },
          ]}
        />
      ) : (
        <p class="muted">
          {processes ? "No process is on it." : "They are unknown, as the driver gives no list."}
        </p>
      )}
    </Panel>
  );
}

function Errors({ device }: { device: Device }) {
  const causes = device.throttle_causes;
  return (
    <Panel title="Errors">
      <Facts
        rows={[
          ["Xid errors", count(device.xid_errors)],
          device.last_xid !== null && ["Last Xid", device.last_xid],
          ["Corrected ECC errors", count(device.ecc_corrected_errors)],
          ["Uncorrected ECC errors", count(device.ecc_uncorrected_errors)],
          ["Slowed by", causes ? causes.join(", ").replaceAll("_", " ") || "nothing" : UNKNOWN],
        ]}
      />
    </Panel>
  );
}

function Links({ device }: { device: Device }) {
  const rate = (value: number | null) => (value === null ? UNKNOWN : `${bytes(value)}/s`);
  const node = device.name.slice(0, device.name.indexOf("/device:"));
  const peers = device.peers.map((it) => (it.startsWith("/task:") ? it : node + it));
  const lanes = `${count(device.pcie_lanes)} of ${count(device.max_pcie_lanes)} lanes`;
  return (
    <Panel title="Links">
      <Facts
        rows={[
          [
            "PCIe",
            device.pcie_generation === null
              ? UNKNOWN
              : `generation ${device.pcie_generation}, ${lanes}`,
          ],
          ["Receiving", rate(device.pcie_rx_bytes_per_second)],
          ["Sending", rate(device.pcie_tx_bytes_per_second)],
          ["Direct copies to", peers.length ? <DeviceLinks names={peers} /> : "no other GPU"],
        ]}
      />
    </Panel>
  );
}

function About({ device }: { device: Device }) {
  const rows: [string, string][] = [
    ["Model", device.model],
    ["UUID", device.uuid],
    ["MIG instance of", device.mig_parent_uuid],
    ["PCI address", device.pci_id],
    ["Compute capability", device.compute_capability],
    ["Cores", device.cores ? String(device.cores) : ""],
    ["Vector instructions", device.vector_instructions],
  ];
  return (
    <Panel title="About">
      <Facts rows={rows.filter(([, value]) => value)} />
    </Panel>
  );
}

function Details({ device, period }: { device: Device; period: string }) {
  const leases =
    useApi<{ leases: Lease[] }>("leases", {}, 3).data?.leases.filter((it) => isOn(it, device)) ??
    [];
  const findings = useApi<{ findings: Finding[] }>("doctor", {}, 5).data?.findings.filter(
    (it) => it.device === device.name,
  );
  const held = leases.filter((it) => it.state !== "booked");
  const booked = leases.filter((it) => it.state === "booked");
  const sensors = hasSensors(device);
  const detail = (
    <>
      <State state={device.state} />
      {device.emulated && <span>emulated, on the CPU</span>}
      {device.state_cause && <span>{device.state_cause}</span>}
    </>
  );
  return (
    <>
      <Heading title={shortName(device.name)} detail={detail}>
        <Drain device={device} />
      </Heading>
      {!device.state_cause.includes(device.reading_error) && (
        <Notice tone="warn">There are no readings: {device.reading_error}</Notice>
      )}
      <Facts
        kind="figures"
        rows={[
          sensors && ["Load", percent(device.utilization_percent)],
          ["Memory", bytesOf(memoryUsed(device), device.memory_total_bytes)],
          sensors && ["Temperature", celsius(device.temperature_celsius)],
          sensors && ["Power", watts(device.power_watts)],
          sensors && ["Clock", device.clock_mhz === null ? UNKNOWN : `${device.clock_mhz} MHz`],
          ["Graph jobs", <a href={link("jobs", { search: device.name })}>{device.jobs}</a>],
        ]}
      />
      {findings?.length ? (
        <Panel title="Health">
          <Findings findings={findings} />
        </Panel>
      ) : null}
      <History device={device} period={period} />
      {held.length > 0 && (
        <Panel title="Leases">
          <HeldLeases leases={held} />
        </Panel>
      )}
      {booked.length > 0 && (
        <Panel title="Bookings">
          <Bookings leases={booked} />
        </Panel>
      )}
      {sensors && <Processes device={device} />}
      <div class="columns three">
        {sensors && <Errors device={device} />}
        {sensors && <Links device={device} />}
        <About device={device} />
      </div>
    </>
  );
}

export function DevicePage({ query }: Route) {
  const answer = useApi<{ devices: Device[] }>("devices", {}, 2);
  const name = query.get("name") ?? "";
  return (
    <Loaded answer={answer}>
      {({ devices }) => {
        const device = devices.find((it) => name && it.name === name);
        if (device) return <Details device={device} period={query.get("period") ?? "1h"} />;
        return (
          <>
            <Heading title={shortName(name) || "Device"} />
            <Empty>
              No server that answers has this device. The <a href={link("")}>overview</a> shows
              those that there are.
            </Empty>
          </>
        );
      }}
    </Loaded>
  );
}
