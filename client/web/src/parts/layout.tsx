// The small pieces that every page is built of.
import type { ComponentChildren } from "preact";
import type { Answer } from "../api";
import { sentence, UNKNOWN } from "../format";
import { useTitle } from "../route";
import { Icon, type Tone } from "./state";

interface Parent {
  children?: ComponentChildren;
}

export function Heading(props: Parent & { title: string; detail?: ComponentChildren }) {
  useTitle(props.title);
  return (
    <div class="heading">
      <div>
        <h1>{props.title}</h1>
        {props.detail && <div class="detail">{props.detail}</div>}
      </div>
      <div class="controls">{props.children}</div>
    </div>
  );
}

export function Panel(props: Parent & { title: string; controls?: ComponentChildren }) {
  return (
    <section class="panel">
      <div class="panel-top">
        <h2>{props.title}</h2>
        <div class="controls">{props.controls}</div>
      </div>
      {props.children}
    </section>
  );
}

/** A message from the server, which puts commands in backquotes. */
export function Prose({ text }: { text: string }) {
  return (
    <>{text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? <code key={i}>{part}</code> : part))}</>
  );
}

export function Notice({ tone, role, children }: Parent & { tone: Tone; role?: "alert" }) {
  return (
    <div class={`notice ${tone}`} role={role}>
      <Icon shape={tone === "plain" ? "dot" : "triangle"} />
      <div>{children}</div>
    </div>
  );
}

/** Says that there is nothing to show, and with which command to begin. */
export function Empty({ command, children }: Parent & { command?: string }) {
  return (
    <div class="empty">
      <p>{children}</p>
      {command && <code>{command}</code>}
    </div>
  );
}

/** Shows an answer once it has come, or its error. */
export function Loaded<T>(props: { answer: Answer<T>; children: (data: T) => ComponentChildren }) {
  const { data, error } = props.answer;
  const failed = error !== undefined && !error.isOutage;
  return (
    <>
      {failed && (
        <Notice tone="warn">
          <Prose text={sentence(error.message)} />.
        </Notice>
      )}
      {data !== undefined ? props.children(data) : !failed && <p class="loading">Loading…</p>}
    </>
  );
}

/** Text from format.ts. A screen reader would not say a question mark. */
export function Value({ text }: { text: string }) {
  if (text !== UNKNOWN) return <>{text}</>;
  return (
    <span class="muted" role="img" aria-label="unknown" title="unknown">
      {UNKNOWN}
    </span>
  );
}

/** Names with their values. A false row is left out. */
export function Facts(props: { kind?: "figures"; rows: ([string, ComponentChildren] | false)[] }) {
  return (
    <dl class={props.kind ?? "facts"}>
      {props.rows.map(
        (row) =>
          row && (
            <div key={row[0]}>
              <dt>{row[0]}</dt>
              <dd>{row[1] === UNKNOWN ? <span class="muted">unknown</span> : row[1]}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function Choice(props: {
  label: string;
  options: [value: string, name: string][];
  value: string;
  onChange: (value: string) => void;
}) {
  return (
    <div class="choice" role="group" aria-label={props.label}>
      {props.options.map(([value, name]) => (
        <button
          key={value}
          aria-pressed={value === props.value}
          onClick={() => props.onChange(value)}
        >
          {name}
        </button>
      ))}
    </div>
  );
}

/** Parts of a whole, side by side. The figures must be given in words nearby. */
export function Bar({ parts, whole }: { parts: [kind: string, size: number][]; whole: number }) {
  return (
    <span class="meter" aria-hidden="true">
      {parts.map(([kind, size]) => (
        <span
          key={kind}
          class={`fill ${kind}`}
          style={{ width: `${(100 * size) / (whole || 1)}%` }}
        />
      ))}
    </span>
  );
}

export function Legend({ items }: { items: [kind: string, name: string][] }) {
  return (
    <span class="legend">
      {items.map(([kind, name]) => (
        <span key={name}>
          <span class={`swatch fill ${kind}`} /> {name}
        </span>
      ))}
    </span>
  );
}
