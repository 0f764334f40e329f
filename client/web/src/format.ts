// Numbers, times and names as people read them. What is unknown is "?", and never zero.
import type { Wish } from "./types";

type Maybe = number | null | undefined;

export const UNKNOWN = "?";

const known = (format: (value: number) => string) => (value: Maybe) =>
  value === null || value === undefined ? UNKNOWN : format(value);

function threeDigits(value: number): string {
  const size = Math.abs(value);
  return size >= 100 ? Math.round(value).toLocaleString("en") : String(+value.toPrecision(3));
}

export const count = known((value) => value.toLocaleString("en"));
export const number = known(threeDigits);
export const percent = known((value) => `${Math.round(value)}%`);
export const celsius = known((value) => `${Math.round(value)} °C`);
export const watts = known((value) => `${Math.round(value)} W`);
export const hundredths = known((it) => (it > 0 && it < 0.005 ? "<0.01" : it.toFixed(2)));

export const bytes = known((value) => {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${threeDigits(value / 1024 ** power)} ${units[power]}`;
});

/** Such as "2.9/8 GiB". */
export function bytesOf(part: Maybe, whole: number): string {
  const [unit, name] = whole >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  const short = known((it) => String(+(it / unit).toFixed(it / unit < 10 ? 1 : 0)));
  return `${short(part)}/${short(whole)} ${name}`;
}

/** A long time, such as "2 h 5 min". */
export const span = known((value) => {
  const minutes = Math.round(value / 60);
  const hours = Math.round(value / 3600);
  const pair = (a: number, first: string, b: number, second: string) =>
    `${Math.floor(a)} ${first}${b ? ` ${b} ${second}` : ""}`;
  if (value < 59.5) return `${Math.max(0, Math.round(value))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 24 * 60) return pair(minutes / 60, "h", minutes % 60, "min");
  return pair(hours / 24, "d", hours % 24, "h");
});

/** A measured time, such as "12.3 ms". */
export const seconds = known((value) => {
  if (value === 0) return "0";
  if (value < 1e-3) return `${threeDigits(value * 1e6)} µs`;
  if (value < 1) return `${threeDigits(value * 1e3)} ms`;
  return value < 120 ? `${threeDigits(value)} s` : span(value);
});

export const since = (time: string, now: number) => span((now - Date.parse(time)) / 1000);

/** Such as "14:05", or "Tue, Mar 5, 14:05" on another day, in the browser's language and zone. */
export function clock(time: string | number): string {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : ({ weekday: "short", month: "short", day: "numeric" } as const);
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export function plural(amount: number, noun: string): string {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** "GPU:1", or "2/GPU:1" in a cluster, as `gpuyard top` has it. */
export function shortName(device: string): string {
  return device.replace("/device:", "/").replace("/task:", "").replace(/^\//, "");
}

export const shortNames = (devices: string[]) => devices.map(shortName).join(", ");

export function wishText(wish: Wish | null): string {
  const named = wish?.devices ?? [];
  const amount = wish?.count || named.length || 1;
  const gpus = amount === named.length ? shortNames(named) : plural(amount, "GPU");
  return [
    wish?.memory_bytes ? `${bytes(wish.memory_bytes)} of ${gpus}` : gpus,
    wish?.model,
    wish?.min_memory_bytes && `at least ${bytes(wish.min_memory_bytes)}`,
    named.length > amount && `among ${shortNames(named)}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** Keeps the end, where the names of a model's nodes differ. */
export function abbreviate(text: string, length: number): string {
  const letters = [...text];
  return letters.length > length ? `…${letters.slice(1 - length).join("")}` : text;
}

export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
