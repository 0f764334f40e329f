import { bytes, count, number, seconds, shortName, UNKNOWN } from "../format";
import { Bar, Legend, Panel } from "../parts/layout";
import { Table, type Column } from "../parts/table";
import type { DeviceSummary, JobReport } from "../types";

/** Each device's kernels, as predicted and as measured. `complete` is false unless all have run. */
export function Predictions({ data, complete }: { data: JobReport; complete: boolean }) {
  const { devices, memory } = data.report;
  const longest = Math.max(...devices.flatMap((it) => [it.predicted_seconds, it.measured_seconds]));
  const reserved = ({ device }: DeviceSummary) =>
    memory.find((it) => it.device === (device.includes("GPU") ? device : "host"))?.peak_bytes ?? 0;
  const ratio = (it: DeviceSummary) =>
    it.predicted_seconds > 0 ? `${number(it.measured_seconds / it.predicted_seconds)}×` : "";
  const bars = (it: DeviceSummary) => (
    <span class="pair">
      <Bar parts={[["cached", it.predicted_seconds]]} whole={longest} />
      <Bar parts={[["live", it.measured_seconds]]} whole={longest} />
    </span>
  );
  const columns: (Column<DeviceSummary> | false)[] = [
    { title: "Device", kind: "key", cell: (it) => <strong>{shortName(it.device)}</strong> },
    { title: "Kernels’ time", kind: "text", cell: bars },
    { title: "Predicted", kind: "number", cell: (it) => seconds(it.predicted_seconds) },
    {
      title: complete ? "Measured" : "Measured so far",
      kind: "number",
      cell: (it) => (complete || it.measured_seconds ? seconds(it.measured_seconds) : UNKNOWN),
    },
    complete && { title: "Ratio", kind: "number", cell: ratio },
    { title: "Nodes", kind: "number", cell: (it) => count(it.nodes) },
    { title: "Copied in", kind: "number", cell: (it) => bytes(it.bytes_in) },
    { title: "Copied out", kind: "number", cell: (it) => bytes(it.bytes_out) },
    { title: "Memory", kind: "number", cell: (it) => bytes(reserved(it)) },
  ];
  return (
    <Panel
      title="Predicted against measured"
      controls={
        <Legend
          items={[
            ["cached", "predicted"],
            ["live", "measured"],
          ]}
        />
      }
    >
      <Table rows={devices} keyOf={(it) => it.device} columns={columns} />
      <p class="muted">
        {data.iterations > 1 && `The times are those of ${count(data.iterations)} iterations. `}A
        first run also starts workers and compiles kernels, which no prediction counts.
      </p>
    </Panel>
  );
}
