import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count } from "../format";
import { Value } from "./layout";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** On a phone a row wraps, and a "key" needs no title there. "Text" takes the spare width. */
  kind?: "key" | "number" | "text" | "action";
}

const FIRST_ROWS = 200;

export function Table<Row>(props: {
  rows: Row[];
  columns: (Column<Row> | false)[];
  keyOf: (row: Row) => string | number;
}) {
  const [shown, setShown] = useState(FIRST_ROWS);
  const columns = props.columns.filter((it) => it !== false);
  const left = props.rows.length - shown;
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(({ title, kind }) => (
              <th key={title} scope="col" class={kind}>
                {kind === "action" ? <span class="unseen">{title}</span> : title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.slice(0, shown).map((row) => (
            <tr key={props.keyOf(row)}>
              {columns.map(({ title, kind, cell }) => {
                const content = cell(row);
                return (
                  <td key={title} class={kind} data-title={title}>
                    {typeof content === "string" ? content && <Value text={content} /> : content}
                  </td>
                );
              })}
            </tr>
          ))}
        </tbody>
      </table>
      {left > 0 && (
        <button class="more" onClick={() => setShown(2 * shown)}>
          Show more of the other {count(left)}
        </button>
      )}
    </div>
  );
}
