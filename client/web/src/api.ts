// Calls /api/, once or again and again.
import { useEffect, useState } from "preact/hooks";
import { load, save } from "./storage";

export type Parameters = Record<string, string | number | undefined>;

export class ApiError extends Error {
  constructor(
    readonly code: string,
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }

  /** The server is away, which the banner says once for all calls. */
  get isOutage(): boolean {
    return this.code === "UNAVAILABLE" || this.code === "CANCELLED";
  }
}

/** Stores the token, and takes it out of the address bar, where others could see it. */
export function takeTokenFromUrl(): void {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  save("token", token);
  history.replaceState(null, "", location.pathname + location.hash);
}

function encode(parameters: Parameters): URLSearchParams {
  const given = Object.entries(parameters).filter(([, it]) => it !== undefined && it !== "");
  return new URLSearchParams(given.map(([name, it]) => [name, String(it)]));
}

const PATIENCE_MS = 30_000;

async function send(path: string, body?: URLSearchParams): Promise<string> {
  let text, type;
  try {
    const response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      body,
      headers: {
        Authorization: `Bearer ${encodeURIComponent(load("token") ?? "")}`,
        "Gpuyard-Errors-In-Body": "1",
      },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    type = response.headers.get("Content-Type");
    text = response.ok || type === "application/json" ? await response.text() : undefined;
  } catch {
    // There is no text, as when a proxy answers for it.
  }
  if (text === undefined) {
    throw new ApiError("UNAVAILABLE", "PAGE_SERVER_GONE", "`gpuyard web` does not answer");
  }
  if (type === "application/json" && text.startsWith('{"error":')) {
    const { error } = JSON.parse(text) as { error: ApiError };
    throw new ApiError(error.code, error.reason, error.message);
  }
  return text;
}

export function getText(path: string, parameters: Parameters): Promise<string> {
  return send(`${path}?${encode(parameters)}`);
}

const refreshes = new EventTarget();

/** Has every `useApi` ask again now. */
export function refresh(): void {
  refreshes.dispatchEvent(new Event("refresh"));
}

export async function post(path: string, parameters: Parameters): Promise<void> {
  try {
    await send(path, encode(parameters));
  } finally {
    refresh();
  }
}

export interface Answer<T> {
  /** The latest that came. It stays while the server is away. */
  data?: T;
  error?: ApiError;
}

// A slow answer is asked for less often, so that a long list costs the server only a small share.
const PAUSE_PER_ANSWER_TIME = 10;
const LONGEST_PAUSE_MS = 15_000;
const RETRY_MS = 2000;

/**
 * Asks every `seconds` while the page is visible, or only once if that is Infinity. The last answer
 * stays while only the parameters change, so that a list does not blink as its filter is typed.
 */
export function useApi<T>(path: string, parameters: Parameters, seconds: number): Answer<T> {
  const [answer, setAnswer] = useState<Answer<T>>({});
  const target = `${path}?${encode(parameters)}`;
  useEffect(() => {
    let timer: number | undefined;
    let latest = 0;
    let shown: string | undefined;
    const ask = async () => {
      clearTimeout(timer);
      if (document.hidden && latest > 0) return;
      const turn = ++latest;
      const start = performance.now();
      const outcome = await send(target).catch((error: ApiError) => error);
      if (turn !== latest) return;
      let pause = 1000 * seconds;
      if (typeof outcome === "string") {
        if (outcome !== shown) setAnswer({ data: JSON.parse(outcome) as T });
        shown = outcome;
      } else {
        shown = undefined;
        const mayPass = outcome.isOutage || outcome.code === "DEADLINE_EXCEEDED";
        setAnswer(({ data }) => ({ data: mayPass ? data : undefined, error: outcome }));
        if (mayPass) pause = Math.min(pause, RETRY_MS);
      }
      const polite = PAUSE_PER_ANSWER_TIME * (performance.now() - start);
      pause = Math.max(pause, Math.min(polite, LONGEST_PAUSE_MS));
      if (pause !== Infinity) timer = setTimeout(askNow, pause);
    };
    const askNow = () => void ask();
    const askIfLive = () => (seconds !== Infinity || shown === undefined) && askNow();
    askNow();
    refreshes.addEventListener("refresh", askIfLive);
    document.addEventListener("visibilitychange", askIfLive);
    return () => {
      latest++;
      clearTimeout(timer);
      refreshes.removeEventListener("refresh", askIfLive);
      document.removeEventListener("visibilitychange", askIfLive);
    };
  }, [target, seconds]);
  return answer;
}

/** The time in milliseconds, renewed so that "5 min ago" stays true while nothing else changes. */
export function useNow(seconds = 5): number {
  const [, setTicks] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || setTicks((it) => it + 1), 1000 * seconds);
    return () => clearInterval(timer);
  }, [seconds]);
  return Date.now();
}
