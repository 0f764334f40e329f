import { Fragment } from "preact";
import { shortName } from "../format";
import { link } from "../route";

export function DeviceLinks({ names }: { names: string[] }) {
  return (
    <span class="devices">
      {names.map((name, i) => (
        <Fragment key={name}>
          {i > 0 && ", "}
          <a href={link("device", { name })}>{shortName(name)}</a>
        </Fragment>
      ))}
    </span>
  );
}
