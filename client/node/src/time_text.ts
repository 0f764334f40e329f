// Lengths of time as people type them, by the rules of the command line (docs/cli.md).
import { invalid } from "./errors";

/** Milliseconds, or a text such as "90min", "1h 30m" or "1:30:00". */
export type TimeSpan = number | string;

const UNITS: [names: string, milliseconds: number][] = [
  ["w wk wks week weeks", 7 * 86_400_000],
  ["d day days", 86_400_000],
  ["h hr hrs hour hours", 3_600_000],
  ["m min mins minute minutes", 60_000],
  ["s sec secs second seconds", 1000],
  ["ms msec msecs millisecond milliseconds", 1],
  ["us", 1e-3],
  ["ns", 1e-6],
];
const CLOCK_UNITS = UNITS.slice(1, 5);
const MINUTE = 60_000;
const CLOCK_FORM = /^(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?$/;
const TERM = /^(\d+(?:\.\d*|,\d+)?|\.\d+)\s*(?:([a-z]+)[\s,]*(?:and )?|$)/;

function durationText(milliseconds: number): string {
  let text = "";
  for (const [names, unit] of CLOCK_UNITS) {
    if (milliseconds >= unit) text += `${Math.floor(milliseconds / unit)}${names[0]}`;
    milliseconds %= unit;
  }
  return text;
}

/** `what` names the argument, for an error. @internal */
export function readTimeSpan(time: TimeSpan, what: string): number {
  if (typeof time !== "string") return time;
  const refuse = (why: string) =>
    invalid("INVALID_REQUEST", `${what} ${JSON.stringify(time.slice(0, 80))} ${why}`);
  const twoReadings = (one: string, other: string) =>
    refuse(`could mean ${one} or ${other}; write the one that you mean`);
  const notATime = () => refuse("is not a time; write it like 30s, 90min, 1h30m, 2d or 1:30:00");

  const bare = time.trim();
  // On the command line a number alone is seconds, and in this client it is milliseconds.
  if (/^\d+([.,]\d*)?$/.test(bare)) throw twoReadings(`${bare}s`, `${bare}ms`);
  // systemd and others write months with a capital M. Nobody counts more than twelve of them.
  const months = Number(/^(\d+) *M$/.exec(bare)?.[1]);
  if (months > 0 && months <= 12) throw twoReadings(`${months}min`, `${30 * months}d`);

  let total = 0;
  const clock: (string | undefined)[] | undefined = CLOCK_FORM.exec(bare)?.slice(1);
  if (clock !== undefined) {
    CLOCK_UNITS.forEach(([, unit], i) => (total += Number(clock[i] ?? 0) * unit));
    if (clock[0] === undefined && clock[3] === undefined && total > 0)
      throw twoReadings(durationText(total), durationText(total / 60));
    return total;
  }

  let last: number | undefined;
  for (let rest = bare.toLowerCase(); rest !== "" || last === undefined;) {
    const [term, digits, name = ""] = TERM.exec(rest) ?? [];
    if (term === undefined || digits === undefined) throw notATime();
    rest = rest.slice(term.length);
    const count = Number(digits.replace(",", "."));
    if (digits.at(-4) === ",")
      throw twoReadings(digits.replace(",", "") + name, digits.replace(",", ".") + name);
    if (/^(mo|mon|months?)$/.test(name)) throw twoReadings(`${30 * count}d`, `${31 * count}d`);
    if (/^(y|yrs?|years?)$/.test(name)) throw twoReadings(`${365 * count}d`, `${366 * count}d`);
    if (name === "" && last !== undefined && last > MINUTE) {
      const smaller = UNITS[UNITS.findIndex(([, unit]) => unit === last) + 1]![1];
      throw twoReadings(durationText(total + count * smaller), durationText(total + count * 1000));
    }
    const word: string = name === "" && last === MINUTE ? "s" : name;
    last = UNITS.find(([names]) => names.split(" ").includes(word))?.[1];
    if (last === undefined) throw notATime();
    total += count * last;
  }
  return total;
}
