// GPU-hours by user: what was leased, against what was used.
import { useState } from "preact/hooks";
import { getText, useApi } from "../api";
import { hundredths, percent, UNKNOWN } from "../format";
import { Bar, Choice, Empty, Facts, Heading, Legend, Loaded, Notice, Panel } from "../parts/layout";
import { Table } from "../parts/table";
import { changeQuery, type Route } from "../route";
import type { Usage } from "../types";

const PERIODS: [string, string][] = [
  ["1d", "Day"],
  ["7d", "Week"],
  ["30d", "Month"],
  ["all", "All"],
];

const PARTS: [kind: string, name: string, hours: (usage: Usage) => number | null][] = [
  ["live", "leased and used", (it) => it.used_gpu_hours],
  ["cached", "leased and idle", (it) => it.idle_gpu_hours],
  ["unmeasured", "leased, load unknown", (it) => it.unmeasured_gpu_hours],
  ["jobs", "in jobs", (it) => it.job_gpu_hours],
  ["outside", "with no lease", (it) => it.unleased_gpu_hours],
];

async function download(since: string | undefined): Promise<void> {
  const text = await getText("usage", { since, csv: 1 });
  const url = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), {
    href: url,
    download: `gpuyard-usage-${since ?? "all"}.csv`,
  }).click();
  URL.revokeObjectURL(url);
}

function usedShare(used: number | null, idle: number | null): string {
  return used === null || idle === null || used + idle === 0
    ? UNKNOWN
    : percent((100 * used) / (used + idle));
}

function Report({ usage }: { usage: Usage[] }) {
  const sum = (hours: (it: Usage) => number | null) => {
    const known = usage.map(hours).filter((it) => it !== null);
    return known.length > 0 ? known.reduce((a, b) => a + b) : null;
  };
  const most = Math.max(...usage.map((it) => it.gpu_hours));
  const ofLease = (text: (it: Usage) => string) => (it: Usage) =>
    it.leased_gpu_hours > 0 ? text(it) : "";
  return (
    <>
      <Facts
        kind="figures"
        rows={[
          ["GPU-hours", hundredths(sum((it) => it.gpu_hours))],
          ["Leased", hundredths(sum((it) => it.leased_gpu_hours))],
          [
            "Of that, used",
            usedShare(
              sum((it) => it.used_gpu_hours),
              sum((it) => it.idle_gpu_hours),
            ),
          ],
          ["In jobs", hundredths(sum((it) => it.job_gpu_hours))],
          ["Energy, kWh", hundredths(sum((it) => it.energy_kwh))],
        ]}
      />
      <Panel
        title="GPU-hours by user"
        controls={<Legend items={PARTS.map(([kind, name]) => [kind, name])} />}
      >
        <Table
          rows={usage}
          keyOf={(it) => it.user}
          columns={[
            { title: "User", kind: "key", cell: (it) => <strong>{it.user}</strong> },
            {
              title: "Share",
              kind: "text",
              cell: (it) => (
                <Bar parts={PARTS.map(([kind, , hours]) => [kind, hours(it) ?? 0])} whole={most} />
              ),
            },
            { title: "Leased", kind: "number", cell: (it) => hundredths(it.leased_gpu_hours) },
            { title: "Used", kind: "number", cell: ofLease((it) => hundredths(it.used_gpu_hours)) },
            { title: "Idle", kind: "number", cell: ofLease((it) => hundredths(it.idle_gpu_hours)) },
            {
              title: "Share used",
              kind: "number",
              cell: ofLease((it) => usedShare(it.used_gpu_hours, it.idle_gpu_hours)),
            },
            { title: "In jobs", kind: "number", cell: (it) => hundredths(it.job_gpu_hours) },
            { title: "No lease", kind: "number", cell: (it) => hundredths(it.unleased_gpu_hours) },
            {
              title: "Total",
              kind: "number",
              cell: (it) => <strong>{hundredths(it.gpu_hours)}</strong>,
            },
            { title: "kWh", kind: "number", cell: (it) => hundredths(it.energy_kwh) },
          ]}
        />
      </Panel>
    </>
  );
}

export function UsagePage({ query }: Route) {
  const period = query.get("period") ?? "7d";
  const since = period === "all" ? undefined : period;
  const answer = useApi<{ usage: Usage[] }>("usage", { since }, 15);
  const [failure, setFailure] = useState("");
  const save = () =>
    download(since).then(
      () => setFailure(""),
      (error: Error) => setFailure(error.message),
    );
  return (
    <>
      <Heading title="Usage">
        <Choice
          label="Period"
          options={PERIODS}
          value={period}
          onChange={(it) => changeQuery({ period: it })}
        />
        <button onClick={() => void save()}>Download CSV</button>
      </Heading>
      {failure && (
        <Notice tone="bad" role="alert">
          There is no CSV: {failure}
        </Notice>
      )}
      <Loaded answer={answer}>
        {({ usage }) =>
          usage.length > 0 ? (
            <Report usage={usage} />
          ) : (
            <Empty command="gpuyard lease run -- python train.py">
              No use of a GPU is on record for this period. Jobs, leases and programs with no lease
              all count.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
