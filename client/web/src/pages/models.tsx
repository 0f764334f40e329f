// Named models with their versions and their load, and the caller's own uploads.
import { useRef } from "preact/hooks";
import { useApi, useNow } from "../api";
import { bytes, clock, count, number, seconds, UNKNOWN } from "../format";
import { DeviceLinks } from "../parts/device_links";
import { Empty, Heading, Loaded, Notice, Panel, Prose } from "../parts/layout";
import { State } from "../parts/state";
import { Table } from "../parts/table";
import type { Histogram, ModelVersion, NamedModel, UploadedModel } from "../types";

const RATE_WINDOW_MS = 20_000;
const LEAST_RATE_MS = 2000;

/** Calls a second, lately. The server gives only totals, so it is unknown at first. */
function Rate({ calls }: { calls: number }) {
  const now = useNow(2);
  const samples = useRef<{ time: number; calls: number }[]>([]);
  // A count that has fallen is from a server that has restarted.
  const kept = samples.current.filter((it) => it.time > now - RATE_WINDOW_MS && it.calls <= calls);
  samples.current = [...kept, { time: now, calls }];
  const [first] = kept;
  if (!first || now - first.time < LEAST_RATE_MS) return <span class="muted">measuring</span>;
  return <>{number((1000 * (calls - first.calls)) / (now - first.time))}</>;
}

const totalOf = (histogram: Histogram) => histogram.counts.reduce((a, b) => a + b, 0);

/** A histogram tells only in which bucket the quantile lies. */
function quantileText(histogram: Histogram | null | undefined, quantile: number): string {
  if (!histogram || totalOf(histogram) === 0) return "";
  let left = quantile * totalOf(histogram);
  const bound = histogram.bounds[histogram.counts.findIndex((it) => (left -= it) <= 0)];
  return bound === undefined ? `> ${seconds(histogram.bounds.at(-1))}` : `≤ ${seconds(bound)}`;
}

function meanOf(histogram: Histogram | null | undefined): number | null {
  return histogram && totalOf(histogram) > 0 ? histogram.sum / totalOf(histogram) : null;
}

function BatchSizes({ histogram }: { histogram: Histogram }) {
  const { counts, bounds } = histogram;
  const label = (i: number) =>
    `${i < bounds.length ? `up to ${bounds[i]}` : "more"} rows: ${count(counts[i])}`;
  const summary = counts.flatMap((it, i) => (it > 0 ? label(i) : [])).join(", ");
  return (
    <span class="histogram" role="img" aria-label={`Batches of ${summary}`}>
      {counts.map((it, i) => (
        <span key={i} title={label(i)} style={{ height: `${(100 * it) / Math.max(...counts)}%` }} />
      ))}
    </span>
  );
}

function batchCell({ stats }: ModelVersion) {
  const mean = meanOf(stats?.batch_rows);
  return mean === null ? (
    ""
  ) : (
    <>
      <BatchSizes histogram={stats!.batch_rows!} /> {number(mean)}
    </>
  );
}

const replicaCell = ({ replicas }: { replicas: string[] }) =>
  replicas.length > 0 ? <DeviceLinks names={replicas} /> : <span class="muted">not loaded</span>;

function ModelPanel({ model }: { model: NamedModel }) {
  const verdict = model.versions.find(
    (it) => it.version === model.current_version,
  )?.batching_verdict;
  const about = (
    <span class="muted">
      {model.shared ? "shared" : "private"}, by {model.owner}
    </span>
  );
  return (
    <Panel title={model.name} controls={about}>
      {model.problems.map((it) => (
        <Notice key={it} tone="warn">
          <Prose text={it} />
        </Notice>
      ))}
      <Table
        rows={[...model.versions].reverse()}
        keyOf={(it) => it.version}
        columns={[
          {
            title: "Version",
            kind: "key",
            cell: ({ version }) => (
              <>
                <strong>v{version}</strong>{" "}
                {version === model.current_version && <State state="current" />}
              </>
            ),
          },
          { title: "Published", cell: (it) => it.publish_time && clock(it.publish_time) },
          { title: "Replicas", kind: "text", cell: replicaCell },
          { title: "Size", kind: "number", cell: (it) => bytes(it.size_bytes) },
          { title: "Calls", kind: "number", cell: (it) => count(it.stats?.calls) },
          { title: "Failed", kind: "number", cell: (it) => count(it.stats?.failures) },
          {
            title: "Calls/s",
            kind: "number",
            cell: (it) => (it.stats ? <Rate calls={it.stats.calls} /> : UNKNOWN),
          },
          { title: "Rows a batch", kind: "number", cell: batchCell },
          {
            title: "Mean latency",
            kind: "number",
            cell: (it) => it.stats?.calls !== 0 && seconds(meanOf(it.stats?.latency_seconds)),
          },
          {
            title: "Median",
            kind: "number",
            cell: (it) => quantileText(it.stats?.latency_seconds, 0.5),
          },
          {
            title: "99th percentile",
            kind: "number",
            cell: (it) => quantileText(it.stats?.latency_seconds, 0.99),
          },
        ]}
      />
      {verdict?.reason && (
        <p class="muted">
          {verdict.batched ? "Calls are batched" : "Calls are not batched"}:{" "}
          <Prose text={verdict.reason} />
        </p>
      )}
    </Panel>
  );
}

function Uploads({ models }: { models: UploadedModel[] }) {
  return (
    <Panel title="Your uploads">
      <Table
        rows={models}
        keyOf={(it) => `${it.id} ${models.indexOf(it)}`}
        columns={[
          { title: "Id", kind: "key", cell: (it) => <span class="id">{it.id.slice(0, 12)}</span> },
          { title: "Name", kind: "text", cell: (it) => it.name },
          { title: "Replicas", cell: replicaCell },
          { title: "Size", kind: "number", cell: (it) => bytes(it.size_bytes) },
          {
            title: "Last used",
            kind: "number",
            cell: (it) => it.last_use_time && clock(it.last_use_time),
          },
        ]}
      />
    </Panel>
  );
}

export function Models() {
  const answer = useApi<{ models: UploadedModel[]; named_models: NamedModel[] }>("models", {}, 2);
  return (
    <>
      <Heading title="Models" detail="Counts and latencies are those since the server started." />
      <Loaded answer={answer}>
        {({ models, named_models: named }) => (
          <>
            {named.length === 0 && (
              <Empty command="gpuyard models publish model.onnx --name NAME --shared">
                No model is published. A published model has a name and versions, and any client can
                call it, as can Triton’s.
              </Empty>
            )}
            {named.map((it, i) => (
              <ModelPanel
                key={`${it.owner} ${it.name} ${named.slice(0, i).filter((other) => other.name === it.name).length}`}
                model={it}
              />
            ))}
            {models.length > 0 && <Uploads models={models} />}
          </>
        )}
      </Loaded>
    </>
  );
}
