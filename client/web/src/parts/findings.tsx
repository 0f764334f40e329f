import { sentence, shortName } from "../format";
import type { Finding } from "../types";
import { Prose } from "./layout";
import { State } from "./state";

export function Findings({ findings }: { findings: Finding[] }) {
  return (
    <ul class="findings">
      {findings.map((it) => (
        <li key={it.code + it.device + it.message}>
          <State state={it.severity} />
          <div>
            <p>
              {it.device && (
                <strong>{shortName(it.device.replace(/^\/task:(\d+)$/, "Node $1"))}: </strong>
              )}
              <Prose text={it.device ? it.message : sentence(it.message)} />
            </p>
            {it.fix && (
              <p class="muted">
                Fix: <Prose text={it.fix} />
              </p>
            )}
          </div>
        </li>
      ))}
    </ul>
  );
}
