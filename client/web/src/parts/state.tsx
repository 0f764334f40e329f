// States, each with a word and a shape as well as a colour.

const SHAPES = {
  ring: <circle cx="6" cy="6" r="3.75" fill="none" stroke="currentColor" stroke-width="1.75" />,
  dot: <circle cx="6" cy="6" r="4" />,
  square: <rect x="2" y="2" width="8" height="8" rx="1.5" />,
  play: <path d="M2.5 1.5 10.5 6 2.5 10.5z" />,
  pause: <path d="M2.5 2h2.5v8H2.5zM7 2h2.5v8H7z" />,
  diamond: <path d="M6 1l5 5-5 5-5-5z" />,
  triangle: <path d="M6 1.25 11.25 10.5H.75z" />,
  dash: <rect x="2" y="5" width="8" height="2" rx="1" />,
  cross: <path d="m2.5 2.5 7 7m0-7-7 7" stroke="currentColor" stroke-width="2" />,
  tick: <path d="m1.75 6.25 3 3 5.5-6.5" fill="none" stroke="currentColor" stroke-width="1.9" />,
  half: (
    <path d="M6 1a5 5 0 1 0 0 10A5 5 0 0 0 6 1zm0 1.2a3.8 3.8 0 0 1 0 7.6z" fill-rule="evenodd" />
  ),
};

export type Tone = "good" | "held" | "active" | "warn" | "bad" | "plain";
export type Shape = keyof typeof SHAPES;

export function Icon({ shape }: { shape: Shape }) {
  return (
    <svg class="icon" viewBox="0 0 12 12" fill="currentColor" aria-hidden="true">
      {SHAPES[shape]}
    </svg>
  );
}

const LOOKS = new Map<string, [Tone, Shape]>([
  ["idle", ["good", "ring"]],
  ["busy", ["active", "play"]],
  ["running", ["active", "play"]],
  ["leased", ["held", "square"]],
  ["held", ["held", "square"]],
  ["booked", ["held", "diamond"]],
  ["occupied", ["warn", "triangle"]],
  ["warning", ["warn", "triangle"]],
  ["waiting", ["warn", "half"]],
  ["stopped", ["warn", "pause"]],
  ["interrupted", ["warn", "triangle"]],
  ["draining", ["plain", "pause"]],
  ["ending", ["plain", "pause"]],
  ["faulty", ["bad", "cross"]],
  ["failed", ["bad", "cross"]],
  ["error", ["bad", "cross"]],
  ["done", ["good", "tick"]],
  ["succeeded", ["good", "tick"]],
  ["current", ["good", "tick"]],
]);

const lookOf = (state: string): [Tone, Shape] => LOOKS.get(state) ?? ["plain", "dash"];

export const toneOf = (state: string) => lookOf(state)[0];

export const stateName = (state: string) => (state === "idle" ? "free" : state.replace("_", " "));

export function State({ state, label }: { state: string; label?: string }) {
  const [tone, shape] = lookOf(state);
  return (
    <span class={`state ${tone}`}>
      <Icon shape={shape} /> {label ?? stateName(state)}
    </span>
  );
}
