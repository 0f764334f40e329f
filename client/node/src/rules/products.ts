// The shapes of products.
import { show } from "../arguments";
import { invalid } from "../errors";
import { broadcast, mismatch, type NodeShape, shapeText, type Size, sizesFit } from "../shape";

export function matMulShape(a: NodeShape, b: NodeShape): NodeShape {
  if (a?.length === 0 || b?.length === 0)
    throw mismatch("an operand is a scalar; use mul to scale");
  if (a === null || b === null) return null;
  const refuse = (why: string) =>
    mismatch(`cannot multiply ${shapeText(a)} by ${shapeText(b)}: ${why}`);
  const [left, right] = [a.at(-1), b.at(b.length === 1 ? -1 : -2)];
  if (left !== null && right !== null && left !== right) {
    throw refuse(`the inner sizes ${left} and ${right} differ`);
  }
  const batch = broadcast(a.slice(0, -2), b.slice(0, -2));
  if (batch === undefined) throw refuse("the batch dimensions do not broadcast");
  return [...batch, ...a.slice(-2, -1), ...(b.length === 1 ? [] : b.slice(-1))];
}

export function gemmShape(a: NodeShape, b: NodeShape, transA: boolean, transB: boolean): NodeShape {
  const matrix = (shape: NodeShape, transposed: boolean) => {
    if (shape === null) return [null, null];
    if (shape.length === 2) return transposed ? shape.toReversed() : shape;
    throw mismatch(`it takes matrices, not ${shapeText(shape)}; matMul takes other shapes`);
  };
  return matMulShape(matrix(a, transA), matrix(b, transB));
}

const ELLIPSIS = "...";

/** Its letters and its ellipsis. */
function labelsOf(term: string): string[] {
  if (/^[a-z]*(\.\.\.)?[a-z]*$/i.test(term)) return term.match(/\.\.\.|./g) ?? [];
  throw invalid("INVALID_GRAPH", `a term is letters and at most one ..., not ${show(term)}`);
}

/** Notes the sizes that each label of `term` stands for. Those of different operands broadcast. */
function bindLabels(
  term: readonly string[],
  shape: readonly Size[],
  sizes: Map<string, readonly Size[]>,
): void {
  const refuse = () => mismatch(`${show(term.join(""))} does not suit shape ${shapeText(shape)}`);
  const spare = shape.length - term.filter((label) => label !== ELLIPSIS).length;
  if (term.includes(ELLIPSIS) ? spare < 0 : spare !== 0) throw refuse();
  const own = new Map<string, Size[]>();
  const rest = [...shape];
  for (const label of term) {
    const taken = rest.splice(0, label === ELLIPSIS ? spare : 1);
    if (!sizesFit(own.get(label)?.[0] ?? null, taken[0] ?? null)) throw refuse();
    own.set(label, taken);
    const joint = broadcast(sizes.get(label) ?? [], taken);
    if (joint === undefined) throw mismatch(`the operands differ in the size of ${show(label)}`);
    sizes.set(label, joint);
  }
}

export function einsumShape(equation: string, shapes: readonly NodeShape[]): NodeShape {
  const [, left = "", right] = /^(.*?)(?:->(.*))?$/s.exec(equation.replaceAll(" ", ""))!;
  const terms = left.split(",").map(labelsOf);
  if (terms.length !== shapes.length) {
    throw invalid(
      "INVALID_GRAPH",
      `${show(equation)} has ${terms.length} terms for ${shapes.length} operands`,
    );
  }
  const letters = terms.flat().filter((label) => label !== ELLIPSIS);
  const once = (label: string, _: number, all: string[]) =>
    all.indexOf(label) === all.lastIndexOf(label);
  const result = right === undefined ? [ELLIPSIS, ...letters.filter(once).sort()] : labelsOf(right);
  if (
    !result.every(once) ||
    !result.every((label) => label === ELLIPSIS || letters.includes(label))
  ) {
    throw invalid("INVALID_GRAPH", "each letter of the result must come once, and from an operand");
  }

  const sizes = new Map<string, readonly Size[]>();
  let rankIsKnown = true;
  for (const [index, term] of terms.entries()) {
    const shape = shapes[index] ?? null;
    if (shape === null && term.includes(ELLIPSIS) && result.includes(ELLIPSIS)) rankIsKnown = false;
    bindLabels(term, shape ?? term.filter((label) => label !== ELLIPSIS).map(() => null), sizes);
  }
  return rankIsKnown ? result.flatMap((label) => sizes.get(label) ?? []) : null;
}
