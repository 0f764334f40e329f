import { useMemo } from "preact/hooks";
import { count, shortName } from "../format";
import { colourOf, devicesOf, type Graph } from "./graph";

const COLUMNS = 500;

/** All of a large graph at once: a row for each device, with a mark where it has nodes. */
export function NodeMap({
  graph,
  selected,
  onSelect,
}: {
  graph: Graph;
  selected: number;
  onSelect: (node: number) => void;
}) {
  const total = graph.nodes.length;
  const columns = Math.min(COLUMNS, total);
  const rows = useMemo(() => {
    const byDevice = new Map<string, number[]>();
    graph.nodes.forEach((node, i) => {
      for (const device of node.device ? devicesOf(node) : [""]) {
        if (!byDevice.has(device)) byDevice.set(device, []);
        byDevice.get(device)!.push(i);
      }
    });
    return [...byDevice]
      .sort(([a], [b]) => (a || "z").localeCompare(b || "z", "en", { numeric: true }))
      .map(([device, nodes]) => {
        const marks = new Set(nodes.map((it) => Math.floor((it * columns) / total)));
        return { device, nodes, path: [...marks].map((x) => `M${x} 0h1v1h-1z`).join("") };
      });
  }, [graph]);
  const pick = (nodes: number[], event: MouseEvent) => {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    const distance = (node: number) =>
      Math.abs(node + 0.5 - (total * (event.clientX - left)) / width);
    onSelect(nodes.reduce((best, it) => (distance(it) < distance(best) ? it : best)));
  };
  return (
    <div class="tracks node-map">
      {rows.map(({ device, nodes, path }) => (
        <div key={device} class={`track ${colourOf(device)}`}>
          <span>
            {shortName(device) || "not run"} <span class="muted">{count(nodes.length)}</span>
          </span>
          <svg
            viewBox={`0 0 ${columns} 1`}
            preserveAspectRatio="none"
            aria-hidden="true"
            onClick={(event) => pick(nodes, event)}
          >
            <path d={path} />
            <line
              x1={(columns * (selected + 0.5)) / total}
              x2={(columns * (selected + 0.5)) / total}
              y2="1"
            />
          </svg>
        </div>
      ))}
      <label class="track">
        <span>
          Node <span class="muted">{count(selected + 1)}</span>
        </span>
        <input
          type="range"
          min={0}
          max={total - 1}
          value={selected}
          aria-valuetext={graph.nodes[selected]!.node}
          onInput={(it) => onSelect(it.currentTarget.valueAsNumber)}
        />
      </label>
    </div>
  );
}
