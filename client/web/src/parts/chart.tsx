import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { clock, UNKNOWN } from "../format";
import type { DeviceHistory, Series } from "../types";

interface ChartProps {
  title: string;
  history: DeviceHistory;
  values: Series;
  format: (value: number | null) => string;
  /** The axis reaches at least this far. */
  top: number;
}

const HEIGHT = 150;

function optionsOf(
  box: HTMLElement,
  props: ChartProps,
  onPoint: (index: number | null) => void,
): uPlot.Options {
  const colour = (name: string) => () => getComputedStyle(box).getPropertyValue(name);
  const axis = {
    stroke: colour("--muted"),
    font: "11px system-ui, sans-serif",
    ticks: { show: false },
  };
  const label = (time: number, step: number) =>
    new Date(1000 * time).toLocaleString(
      [],
      step >= 86400 ? { month: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" },
    );
  return {
    width: box.clientWidth,
    height: HEIGHT,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "history" } },
    scales: { y: { range: (_plot, _least, most) => [0, Math.max(props.top, most ?? 0)] } },
    axes: [
      {
        ...axis,
        size: 26,
        space: 70,
        grid: { show: false },
        values: (_plot, times, _axis, _space, step) => times.map((it) => label(it, step)),
      },
      {
        ...axis,
        size: 60,
        grid: { stroke: colour("--line"), width: 1 },
        splits: (_plot, _axis, _least, most) => [0, most / 2, most],
        values: (_plot, splits) => splits.map(props.format),
      },
    ],
    series: [
      {},
      {
        stroke: colour("--accent"),
        fill: colour("--accent-wash"),
        width: 1.5,
        points: {
          size: 4,
          fill: colour("--accent"),
          show: false,
          // A reading with no neighbour has no line to show it.
          filter: ({ data }) => {
            const values = Array.from(data[1]!);
            const isGap = (i: number) => (values[i] ?? null) === null;
            return values.flatMap((_, i) => (!isGap(i) && isGap(i - 1) && isGap(i + 1) ? i : []));
          },
        },
      },
    ],
    hooks: { setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)] },
  };
}

/** One reading over time. Its figures are in words too, for those who cannot see the line. */
export function Chart(props: ChartProps) {
  const { title, history, values, format } = props;
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [point, setPoint] = useState<number | null>(null);
  const start = Date.parse(history.start_time) / 1000;
  const times = history.states.map((_, i) => start + i * history.step_seconds);
  useEffect(() => {
    const element = box.current!;
    const made = new uPlot(optionsOf(element, props, setPoint), [[], []], element);
    const resize = new ResizeObserver(() =>
      made.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    const repaint = () => made.redraw(false);
    plot.current = made;
    resize.observe(element);
    addEventListener("themechange", repaint);
    return () => {
      removeEventListener("themechange", repaint);
      resize.disconnect();
      made.destroy();
    };
  }, [props.top]);
  useEffect(
    () => plot.current?.setData([times, times.map((_, i) => values[i] ?? null)]),
    [history, props.top],
  );

  const known = values.filter((it) => it !== null);
  const mean = known.reduce((a, b) => a + b, 0) / known.length;
  let figures = known.length
    ? `mean ${format(mean)} · peak ${format(Math.max(...known))}`
    : "unknown";
  if (point !== null && point < times.length) {
    figures = `${clock(1000 * times[point]!)} · ${format(values[point] ?? null).replace(UNKNOWN, "unknown")}`;
  }
  return (
    <figure class="chart">
      <figcaption>
        <strong>{title}</strong> <span class="muted">{figures}</span>
      </figcaption>
      <div ref={box} aria-hidden="true" />
    </figure>
  );
}
