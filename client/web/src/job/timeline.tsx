// When each device ran kernels and copies.
import { useMemo, useState } from "preact/hooks";
import { bytes, count, plural, seconds, shortName } from "../format";
import { Panel } from "../parts/layout";
import type { JobReport, Stage, StageRun } from "../types";
import { colourOf } from "./graph";

// A narrower run has no room for its name, and is drawn as a part of one path with all such others.
const LEAST_NAMED_PERCENT = 2;
const COLUMNS = 1000;
const LEAST_VIEW_SECONDS = 1e-6;

export const stageName = (stage: Stage) =>
  stage.name || (stage.lane === "compute" ? "kernels" : "copy");

interface View {
  start: number;
  length: number;
}

interface TrackProps {
  data: JobReport;
  runs: StageRun[];
  view: View;
  picked: StageRun;
  onPick: (run: StageRun) => void;
}

function Track({ data, runs, view, picked, onPick }: TrackProps) {
  const { device, lane } = data.stages[runs[0]!.stage]!;
  const percentAt = (time: number) =>
    Math.min(Math.max((100 * (time - view.start)) / view.length, 0), 100);
  const marks = new Set<number>();
  const named = [];
  for (const run of runs) {
    const end = run.start_seconds + run.seconds;
    if (end < view.start || run.start_seconds > view.start + view.length) continue;
    const [left, right] = [percentAt(run.start_seconds), percentAt(end)];
    if (right - left >= LEAST_NAMED_PERCENT || run === picked) named.push({ run, left, right });
    else
      for (let x = Math.floor((left * COLUMNS) / 100); x <= (right * COLUMNS) / 100; x++)
        marks.add(x);
  }
  const pick = (event: MouseEvent) => {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    const time = view.start + (view.length * (event.clientX - left)) / width;
    const distance = (it: StageRun) =>
      Math.max(it.start_seconds - time, time - it.start_seconds - it.seconds);
    onPick(runs.reduce((best, it) => (distance(it) < distance(best) ? it : best)));
  };
  return (
    <div class={`track ${colourOf(device)} ${lane === "compute" ? "" : "copies"}`}>
      <span>
        {shortName(device)} <span class="muted">{lane}</span>
      </span>
      <div class="runs" role="img" aria-label={plural(runs.length, "run")} onClick={pick}>
        <svg viewBox={`0 0 ${COLUMNS} 1`} preserveAspectRatio="none">
          <path d={[...marks].map((x) => `M${x} 0h2v1h-2z`).join("")} />
        </svg>
        {named.map(({ run, left, right }) => (
          <span
            key={run.start_seconds}
            class={run === picked ? "run selected" : "run"}
            style={{ left: `${left}%`, width: `${right - left}%` }}
          >
            {stageName(data.stages[run.stage]!)}
          </span>
        ))}
      </div>
    </div>
  );
}

function Picked({ stage, run }: { stage: Stage; run: StageRun }) {
  return (
    <p class="picked" aria-live="polite">
      <strong>{stageName(stage)}</strong> on {shortName(stage.device)} took {seconds(run.seconds)}
      {run.iterations > 1 && ` for ${count(run.iterations)} iterations`}, against{" "}
      {seconds(stage.predicted_seconds * run.iterations)} predicted.
      {stage.copied_bytes > 0 && ` It copied ${bytes(stage.copied_bytes)}.`}{" "}
      {stage.nodes.length > 1 && <span class="muted">Its nodes are {stage.nodes.join(", ")}</span>}
    </p>
  );
}

function Tracks({ data }: { data: JobReport }) {
  const { runs, tracks, whole, longest } = useMemo(() => {
    const runs = [...data.timeline].sort((a, b) => a.start_seconds - b.start_seconds);
    const byLane = new Map<string, StageRun[]>();
    let [end, longest] = [0, 0];
    runs.forEach((run, i) => {
      const { device, lane } = data.stages[run.stage]!;
      const key = `${device} ${["upload", "compute", "download"].indexOf(lane)}`;
      if (!byLane.has(key)) byLane.set(key, []);
      byLane.get(key)!.push(run);
      end = Math.max(end, run.start_seconds + run.seconds);
      if (run.seconds > runs[longest]!.seconds) longest = i;
    });
    const start = runs[0]!.start_seconds;
    const tracks = [...byLane].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
    return {
      runs,
      tracks,
      longest,
      whole: { start, length: Math.max(end - start, LEAST_VIEW_SECONDS) },
    };
  }, [data]);
  const [chosen, setChosen] = useState<number>();
  const [zoom, setZoom] = useState(1);
  const index = Math.min(chosen ?? longest, runs.length - 1);
  const picked = runs[index]!;
  // The view follows the run that is picked.
  const length = whole.length / zoom;
  const centred = picked.start_seconds + (Math.min(picked.seconds, length) - length) / 2;
  const view = {
    start: Math.min(Math.max(centred, whole.start), whole.start + whole.length - length),
    length,
  };
  const controls = (
    <>
      <button aria-label="Earlier run" onClick={() => setChosen(Math.max(index - 1, 0))}>
        ‹
      </button>
      <button aria-label="Later run" onClick={() => setChosen(index + 1)}>
        ›
      </button>
      <button aria-label="Zoom out of the timeline" onClick={() => setZoom(Math.max(zoom / 4, 1))}>
        −
      </button>
      <button
        aria-label="Zoom in on the timeline"
        onClick={() => length > LEAST_VIEW_SECONDS && setZoom(zoom * 4)}
      >
        +
      </button>
    </>
  );
  return (
    <Panel title="Timeline" controls={controls}>
      <div class="tracks timeline">
        {tracks.map(([key, its]) => (
          <Track
            key={key}
            data={data}
            runs={its}
            view={view}
            picked={picked}
            onPick={(it) => setChosen(runs.indexOf(it))}
          />
        ))}
        <div class="track muted">
          <span>{view.start > whole.start && `from ${seconds(view.start - whole.start)}`}</span>
          <div class="axis">
            {[0, 1, 2, 3, 4].map((i) => (
              <span key={i}>
                {i > 0 && "+"}
                {seconds((i * length) / 4)}
              </span>
            ))}
          </div>
        </div>
      </div>
      <Picked stage={data.stages[picked.stage]!} run={picked} />
      {data.timeline_cut && (
        <p class="muted">These are only the first {count(runs.length)} runs.</p>
      )}
    </Panel>
  );
}

export function Timeline({ data }: { data: JobReport }) {
  if (data.timeline.length > 0) return <Tracks data={data} />;
  return (
    <Panel title="Timeline">
      <p class="muted">No kernel or copy of this job has ended.</p>
    </Panel>
  );
}
