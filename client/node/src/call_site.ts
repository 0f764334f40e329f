import { fileURLToPath } from "node:url";

// Enough to look past a built-in caller, such as Array.map, and few enough to be cheap.
const FRAMES = 3;

/** Where the user's code called `entry`. The text is only made if an error asks for it. */
export class CallSite {
  declare stack?: string;

  constructor(entry: (...args: never) => unknown) {
    const limit = Error.stackTraceLimit;
    Reflect.set(Error, "stackTraceLimit", FRAMES);
    Error.captureStackTrace(this, entry);
    Reflect.set(Error, "stackTraceLimit", limit);
  }

  /** As `file:line:column`. */
  locate(): string | undefined {
    for (const frame of String(this.stack).split("\n")) {
      const match = /^\s*at (?:.*? \((.*:\d+:\d+)\)|(?:async )?(.*:\d+:\d+))$/.exec(frame);
      const place = match?.[1] ?? match?.[2];
      if (place === undefined || place.startsWith("node:")) continue;
      return place.startsWith("file:") ? fileURLToPath(place) : place;
    }
    return undefined;
  }
}
