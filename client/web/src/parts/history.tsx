// Small pictures of a device's past, which need no axes.
import { clock, percent } from "../format";
import type { DeviceHistory, Series } from "../types";
import { stateName, toneOf } from "./state";

/** The runs of neighbours with the same key, as [key, first, end]. */
function runsOf<T, Key>(items: T[], keyOf: (item: T) => Key): [Key, number, number][] {
  const runs: [Key, number, number][] = [];
  items.forEach((item, i) => {
    const last = runs.at(-1);
    if (last?.[0] === keyOf(item)) last[2] = i + 1;
    else runs.push([keyOf(item), i, i + 1]);
  });
  return runs;
}

/** Percentages. A time that is unknown has a dotted line, so that it does not look like zero. */
export function Sparkline({ values }: { values: Series }) {
  let [line, area, gaps] = ["", "", ""];
  const length = values.length || 1;
  for (const [known, first, end] of runsOf(values.length ? values : [null], (it) => it !== null)) {
    if (!known) {
      gaps += `M${first} 100H${end}`;
      continue;
    }
    const heights = values.slice(first, end).map((it) => 100 - it!);
    const points = `${first} ${heights[0]}${heights.map((y, i) => `L${first + i + 0.5} ${y}`).join("")}H${end}`;
    line += `M${points}`;
    area += `M${first} 100L${points}V100z`;
  }
  const known = values.filter((it) => it !== null);
  const mean = known.length ? percent(known.reduce((a, b) => a + b) / known.length) : "unknown";
  return (
    <svg class="sparkline" viewBox={`0 0 ${length} 100`} preserveAspectRatio="none" role="img">
      <title>Mean load in the last hour: {mean}</title>
      <path class="area" d={area} />
      <path class="line" d={line} />
      <path class="gap" d={gaps} />
    </svg>
  );
}

export function StateStrip({ history }: { history: DeviceHistory }) {
  const timeOf = (step: number) =>
    clock(Date.parse(history.start_time) + 1000 * step * history.step_seconds);
  const runs = runsOf(history.states, (it) => it).map(([state, first, end]) => {
    const name = stateName(state) || "no record";
    return { state, first, end, name, text: `${name} from ${timeOf(first)} to ${timeOf(end)}` };
  });
  const label = `State: ${runs
    .slice(-10)
    .map((it) => it.text)
    .join(", ")}`;
  return (
    <div class="strip" role="img" aria-label={label}>
      {runs.map(({ state, first, end, name, text }) => (
        <span
          key={first}
          class={state ? toneOf(state) : "none"}
          style={{ flexGrow: end - first }}
          title={text}
        >
          <span>{name}</span>
        </span>
      ))}
    </div>
  );
}
