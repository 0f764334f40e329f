// This package and gRPC's are CommonJS, and an ES module has no `require` with which a bundle of
// them could load Node's own modules. So a global one stands in, only while they load.

function lacksRequire(): boolean {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports
    require("node:os");
    return false;
  } catch {
    return true;
  }
}

const standsIn = lacksRequire();
if (standsIn) Reflect.set(globalThis, "require", (id: string) => process.getBuiltinModule(id));

/** @internal Call it once all of the package has loaded. */
export function removeGlobalRequire(): void {
  if (standsIn) Reflect.deleteProperty(globalThis, "require");
}
