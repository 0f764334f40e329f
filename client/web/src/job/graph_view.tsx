// The graph, coloured by device, beside the reason for the node that is picked.
import { useMemo, useState } from "preact/hooks";
import { bytes, count, sentence, shortName, shortNames } from "../format";
import { Facts, Legend, Panel, Prose } from "../parts/layout";
import type { JobReport } from "../types";
import { GraphDrawing } from "./drawing";
import { colourOf, devicesOf, Graph } from "./graph";
import { NodeMap } from "./node_map";

interface Picking {
  graph: Graph;
  onSelect: (node: number) => void;
}

function NodeButtons({
  graph,
  nodes,
  most,
  onSelect,
}: Picking & { nodes: number[]; most: number }) {
  return (
    <span class="node-buttons">
      {nodes.slice(0, most).map((it) => (
        <button key={it} class={colourOf(graph.nodes[it]!.device)} onClick={() => onSelect(it)}>
          {graph.nodes[it]!.node}
        </button>
      ))}
      {nodes.length > most && <span class="muted">and {count(nodes.length - most)} more</span>}
    </span>
  );
}

function Matches({ search, ...picking }: Picking & { search: string }) {
  const words = search.toLowerCase().split(/\s+/);
  const nodes = picking.graph.nodes.flatMap(({ node, op, device, rule }, i) => {
    const text = `${node} ${op} ${device} ${rule}`.toLowerCase();
    return words.every((it) => text.includes(it)) ? i : [];
  });
  return (
    <div role="group" aria-label="Nodes that match">
      {nodes.length > 0 ? (
        <NodeButtons {...picking} nodes={nodes} most={24} />
      ) : (
        <p class="muted">No node matches.</p>
      )}
    </div>
  );
}

function Inspector({
  data,
  selected,
  ...picking
}: Picking & { data: JobReport; selected: number }) {
  const { graph } = picking;
  const node = graph.nodes[selected]!;
  const buttons = (nodes: number[]) => <NodeButtons {...picking} nodes={nodes} most={6} />;
  const whole = node.part_of ? graph.nodes.findIndex((it) => it.node === node.part_of) : -1;
  const copies = data.report.copies
    .filter((it) => it.node === node.node)
    .map(
      (it) =>
        `${bytes(it.size_bytes)} from ${shortName(it.source)} to ${shortName(it.destination)}`,
    );
  const [inputs, readers] = [graph.inputs[selected]!, graph.readers[selected]!];
  return (
    <div class="inspector" role="group" aria-label="The node that is picked">
      <div aria-live="polite">
        <h3>{node.node}</h3>
        <p class="reason">
          <Prose text={sentence(node.reason)} />
        </p>
      </div>
      <Facts
        rows={[
          ["Op", node.op],
          ["Device", shortNames(devicesOf(node)) || "none"],
          ["Rule", node.rule.replaceAll("_", " ")],
          whole >= 0 && ["Part of", buttons([whole])],
          copies.length > 0 && ["Copied", copies.join("; ")],
          inputs.length > 0 && ["Inputs", buttons(inputs)],
          readers.length > 0 && ["Read by", buttons(readers)],
        ]}
      />
    </div>
  );
}

const ZOOMS = [0.3, 0.45, 0.65, 0.85, 1, 1.3];

export function GraphView({ data }: { data: JobReport }) {
  const graph = useMemo(() => new Graph(data), [data]);
  const [picked, setPicked] = useState(() =>
    graph.nodes.findIndex((it, i) => it.device && !it.part_of && graph.inputs[i]!.length > 0),
  );
  const selected = graph.nodes[picked] ? picked : 0;
  const [search, setSearch] = useState("");
  const [zoom, setZoom] = useState(ZOOMS.indexOf(1));
  const centre = graph.isSmall ? undefined : selected;
  const drawing = useMemo(
    () => graph.draw(centre === undefined ? graph.nodes.map((_, i) => i) : graph.around(centre)),
    [graph, centre],
  );
  const picking = { graph, onSelect: setPicked };
  const controls = (
    <>
      <input
        type="search"
        aria-label="Search the nodes"
        placeholder="Find a node, op or rule"
        value={search}
        onInput={(it) => setSearch(it.currentTarget.value)}
      />
      <button aria-label="Zoom out of the graph" onClick={() => setZoom(Math.max(zoom - 1, 0))}>
        −
      </button>
      <button
        aria-label="Zoom in on the graph"
        onClick={() => setZoom(Math.min(zoom + 1, ZOOMS.length - 1))}
      >
        +
      </button>
    </>
  );
  return (
    <Panel title="Graph" controls={controls}>
      {search.trim() && <Matches {...picking} search={search} />}
      {!graph.isSmall && <NodeMap {...picking} selected={selected} />}
      <div class="graph">
        <GraphDrawing {...picking} drawing={drawing} zoom={ZOOMS[zoom]!} selected={selected} />
        <Inspector {...picking} data={data} selected={selected} />
      </div>
      <p class="key muted">
        <Legend
          items={data.report.devices.map((it) => [
            colourOf(it.device),
            shortName(it.device) + (it.emulated ? " (emulated)" : ""),
          ])}
        />
        <span>
          {!graph.isSmall &&
            `This shows ${drawing.nodes.length} of ${count(graph.nodes.length)} nodes, around the one that is picked. `}
          A round node is fused into another, and a dashed edge joins two devices.
        </span>
      </p>
    </Panel>
  );
}
