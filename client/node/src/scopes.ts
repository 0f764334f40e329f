// Scopes follow the code that they call across `await`, and no other code sees them.
import { AsyncLocalStorage } from "node:async_hooks";
import { expect } from "./arguments";
import { type Device, hintText } from "./devices";
import { Node } from "./node";

interface Scope {
  readonly device?: string;
  readonly colocateWith: readonly Node[];
}

const NO_SCOPE: Scope = { colocateWith: [] };
const scopes = new AsyncLocalStorage<Scope>();

export function currentScope(): Scope {
  return scopes.getStore() ?? NO_SCOPE;
}

function within<T>(scope: Scope, build: () => T): T {
  expect(typeof build === "function", "a scope's body", "a function that makes nodes", build);
  return scopes.run(scope, build);
}

/**
 * Gives the nodes that `build` makes a device hint, such as "/gpu:1", "gpu" or "cpu", and returns
 * what it returns. The innermost scope wins, and null leaves the choice to the scheduler.
 */
export function device<T>(where: string | Device | null, build: () => T): T {
  if (where === null) return within(NO_SCOPE, build);
  return within({ ...currentScope(), device: hintText(where) || undefined }, build);
}

/** Puts the nodes that `build` makes on the device of `node`, whatever `device` scope is outside. */
export function colocateWith<T>(node: Node, build: () => T): T {
  expect(node instanceof Node, "the first argument of colocateWith", "a node", node);
  return within({ colocateWith: [...currentScope().colocateWith, node] }, build);
}
