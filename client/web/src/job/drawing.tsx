import { useLayoutEffect, useRef } from "preact/hooks";
import { abbreviate, shortName } from "../format";
import { colourOf, devicesOf, NODE_HEIGHT, NODE_WIDTH, type Drawing, type Graph } from "./graph";

interface Props {
  graph: Graph;
  drawing: Drawing;
  zoom: number;
  selected: number;
  onSelect: (node: number) => void;
}

// A drawing shrinks this far to fit its frame, and scrolls beyond that.
const LEAST_FIT = 0.8;

function Box({ graph, index }: { graph: Graph; index: number }) {
  const node = graph.nodes[index]!;
  const devices = devicesOf(node);
  const where =
    devices.length > 1 ? `${devices.length} devices` : shortName(node.device) || node.rule;
  const room = Math.max(19 - where.length, 4);
  const op = node.op.length > room ? `${node.op.slice(0, room - 1)}…` : node.op;
  const stripe = NODE_HEIGHT / devices.length;
  return (
    <>
      <title>{`${node.node}: ${node.op}, ${where}`}</title>
      <rect class="box" width={NODE_WIDTH} height={NODE_HEIGHT} rx={node.part_of ? 14 : 4} />
      {devices.length > 1 &&
        devices.map((it, i) => (
          <rect
            key={it}
            class={`stripe ${colourOf(it)}`}
            y={i * stripe}
            width="5"
            height={stripe}
          />
        ))}
      <text x="11" y="17">
        {abbreviate(node.node, 18)}
      </text>
      <text x="11" y="31" class="where">{`${op} · ${where}`}</text>
    </>
  );
}

/** The graph as boxes and lines. The arrow keys move along its edges, and through its nodes. */
export function GraphDrawing({ graph, drawing, zoom, selected, onSelect }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const byKey = useRef(false);
  useLayoutEffect(() => {
    const box = frame.current!;
    const node = box.querySelector<SVGGElement>(".selected");
    if (!node) return;
    const [inner, outer] = [node.getBoundingClientRect(), box.getBoundingClientRect()];
    if (inner.left < outer.left || inner.right > outer.right) {
      box.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
    }
    if (inner.top < outer.top || inner.bottom > outer.bottom) {
      box.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
    }
    if (byKey.current) node.focus({ preventScroll: true });
    byKey.current = false;
  }, [drawing, selected, zoom]);
  const onKeyDown = (event: KeyboardEvent) => {
    const next = {
      ArrowLeft: graph.inputs[selected]![0],
      ArrowRight: graph.readers[selected]![0],
      ArrowUp: selected - 1,
      ArrowDown: selected + 1,
    }[event.key];
    if (next === undefined || !graph.nodes[next]) return;
    event.preventDefault();
    byKey.current = true;
    onSelect(next);
  };
  const deviceOf = (node: number) => graph.nodes[node]!.device;
  // All CPU devices use the host's memory, so nothing is copied between them.
  const isCopy = (from: string, to: string) =>
    from && to && from !== to && (from + to).includes("GPU");
  const { width, height } = drawing;
  return (
    <div class="drawing" ref={frame}>
      <svg
        role="group"
        aria-label="The graph"
        viewBox={`0 0 ${width} ${height}`}
        width={width * zoom}
        style={{ maxWidth: `max(100%, ${LEAST_FIT * width * zoom}px)` }}
        onKeyDown={onKeyDown}
      >
        {drawing.edges.map(({ source, target, path }) => {
          const near = source === selected || target === selected ? "near" : "";
          const copy = isCopy(deviceOf(source), deviceOf(target)) ? "copy" : "";
          return <path key={`${source} ${target}`} class={`edge ${near} ${copy}`} d={path} />;
        })}
        {drawing.nodes.map(({ index, x, y }) => (
          <g
            key={index}
            class={`graph-node ${colourOf(deviceOf(index))} ${index === selected ? "selected" : ""}`}
            transform={`translate(${x - NODE_WIDTH / 2} ${y - NODE_HEIGHT / 2})`}
            role="button"
            aria-pressed={index === selected}
            tabindex={index === selected ? 0 : -1}
            onClick={() => onSelect(index)}
          >
            <Box graph={graph} index={index} />
          </g>
        ))}
      </svg>
    </div>
  );
}
