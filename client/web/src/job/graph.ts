// A job's graph, and the part of it that is small enough to lay out and to read.
import {
  Graph as LayoutGraph,
  layout,
  type EdgeLabel,
  type GraphLabel,
  type NodeLabel,
} from "@dagrejs/dagre";
import type { JobReport, Placement } from "../types";

export const NODE_WIDTH = 140;
export const NODE_HEIGHT = 40;

// The layout's time grows with the nodes, and with the layers that the edges cross.
const MOST_WHOLE_NODES = 250;
const MOST_WHOLE_CROSSINGS = 1000;
const MOST_EACH_WAY = 16;

export interface Drawing {
  width: number;
  height: number;
  nodes: { index: number; x: number; y: number }[];
  edges: { source: number; target: number; path: string }[];
}

export class Graph {
  readonly nodes: Placement[];
  readonly inputs: number[][];
  readonly readers: number[][];
  readonly isSmall: boolean;

  constructor({ report, edge_sources, edge_targets }: JobReport) {
    this.nodes = report.placement;
    this.inputs = this.nodes.map(() => []);
    this.readers = this.nodes.map(() => []);
    edge_sources.forEach((source, i) => {
      this.inputs[edge_targets[i]!]!.push(source);
      this.readers[source]!.push(edge_targets[i]!);
    });
    this.isSmall =
      this.nodes.length <= MOST_WHOLE_NODES && this.crossings() <= MOST_WHOLE_CROSSINGS;
  }

  /** The sum over the edges of the layers that each crosses, with every node as late as can be. */
  private crossings(): number {
    const heights: number[] = [];
    const heightOf = (node: number): number =>
      (heights[node] ??= 1 + Math.max(0, ...this.readers[node]!.map(heightOf)));
    const lengths = this.readers.flatMap((all, node) =>
      all.map((it) => heightOf(node) - heightOf(it)),
    );
    return lengths.reduce((a, b) => a + b, 0);
  }

  /** The node, with the nearest of those that lead to it and of those that follow from it. */
  around(centre: number): number[] {
    const walk = (next: number[][]) => {
      const found = new Set([centre]);
      for (const node of found) {
        for (const other of next[node]!) if (found.size <= MOST_EACH_WAY) found.add(other);
      }
      return [...found];
    };
    return [...new Set([...walk(this.inputs), ...walk(this.readers)])].sort((a, b) => a - b);
  }

  draw(shown: number[]): Drawing {
    const graph = new LayoutGraph<GraphLabel, NodeLabel, EdgeLabel>();
    graph.setGraph({
      rankdir: "LR",
      nodesep: 12,
      ranksep: 30,
      edgesep: 6,
      marginx: 16,
      marginy: 16,
    });
    for (const node of shown)
      graph.setNode(String(node), { width: NODE_WIDTH, height: NODE_HEIGHT });
    const pairs = shown.flatMap((target) =>
      this.inputs[target]!.filter((it) => graph.hasNode(String(it))).map((source) => ({
        source,
        target,
      })),
    );
    for (const { source, target } of pairs) graph.setEdge(String(source), String(target), {});
    layout(graph);
    const centreOf = (node: number) => graph.node(String(node)) as { x: number; y: number };
    const edges = pairs.map(({ source, target }) => {
      const [from, to] = [centreOf(source), centreOf(target)];
      // An edge that skips layers bends around the nodes in them.
      const bends = graph.edge(String(source), String(target)).points!.slice(2, -2);
      const points = [
        { x: from.x + NODE_WIDTH / 2, y: from.y },
        ...bends,
        { x: to.x - NODE_WIDTH / 2, y: to.y },
      ];
      const curves = points.slice(1).map(({ x, y }, i) => {
        const middle = (points[i]!.x + x) / 2;
        return `C${middle} ${points[i]!.y} ${middle} ${y} ${x} ${y}`;
      });
      return { source, target, path: `M${points[0]!.x} ${points[0]!.y}${curves.join("")}` };
    });
    const { width = 0, height = 0 } = graph.graph();
    const nodes = shown.map((index) => ({ index, x: centreOf(index).x, y: centreOf(index).y }));
    return { width, height, nodes, edges };
  }
}

export function devicesOf({ device, split_over }: Placement): string[] {
  return split_over.length > 0 ? [...new Set(split_over)] : device ? [device] : [];
}

const GPU_COLOURS = 8;

/** The class that gives a device its colour, which is the same in every job. */
export function colourOf(device: string): string {
  const gpu = /GPU:(\d+)$/.exec(device)?.[1];
  return gpu !== undefined ? `gpu${Number(gpu) % GPU_COLOURS}` : device ? "cpu" : "nowhere";
}
