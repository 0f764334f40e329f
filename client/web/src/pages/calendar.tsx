// Bookings and leases, with a row for each GPU.
import { useState } from "preact/hooks";
import { useApi, useNow } from "../api";
import { isOn, taskOf } from "../devices";
import { clock, shortName } from "../format";
import { ask } from "../parts/dialog";
import { Choice, Empty, Heading, Legend, Loaded, Panel } from "../parts/layout";
import { Bookings } from "../parts/lease_tables";
import { changeQuery, link, type Route } from "../route";
import { useSession } from "../session";
import type { Device, Lease } from "../types";

const HOUR_MS = 3_600_000;
// A shorter bar has its words beside it.
const SHORT_PERCENT = 5;

/** The start of a local day, which is not always 24 hours after the one before. */
function dayStart(daysFromToday: number, hour = 0): number {
  const now = new Date();
  return new Date(now.getFullYear(), now.getMonth(), now.getDate() + daysFromToday, hour).getTime();
}

/** The next whole hour, as an input of the type datetime-local takes it. */
function hourAfter(time: number): string {
  const offset = 60_000 * new Date(time).getTimezoneOffset();
  return new Date(Math.ceil((time - offset) / HOUR_MS) * HOUR_MS).toISOString().slice(0, 16);
}

function BookingFields({ gpus, gpu, start }: { gpus: Device[]; gpu: string; start: number }) {
  const [choice, setChoice] = useState(gpu);
  const tasks = [...new Set(gpus.map(taskOf))].filter((it) => it !== undefined);
  return (
    <>
      <p>Other users’ leases and jobs are kept off the GPUs for that time.</p>
      <div class="fields">
        <label>
          From <input name="at" type="datetime-local" required defaultValue={hourAfter(start)} />
        </label>
        <label>
          For <input name="for" required defaultValue="2h" placeholder="such as 90m, 4h or 2d" />
        </label>
        <label>
          GPU
          <select name="device" value={choice} onChange={(it) => setChoice(it.currentTarget.value)}>
            <option value="">Any{tasks.length > 0 && ", on one node"}</option>
            {gpus.map((it) => (
              <option key={it.name} value={it.name}>
                {shortName(it.name)}, {it.model}
              </option>
            ))}
          </select>
        </label>
        <label>
          How many{" "}
          <input
            name="count"
            type="number"
            min={1}
            max={gpus.length}
            defaultValue="1"
            required
            disabled={choice !== ""}
          />
        </label>
      </div>
      <label>
        Purpose, which everybody sees <input name="purpose" autoComplete="off" />
      </label>
    </>
  );
}

function book(gpus: Device[], gpu: string, start: number): void {
  ask({
    title: "Book GPUs",
    body: <BookingFields gpus={gpus} gpu={gpu} start={Math.max(start, Date.now())} />,
    verb: "Book",
    done: "The booking is made.",
    harmless: true,
    path: "lease/book",
    // The browser's time zone may not be that of `gpuyard web`.
    parameters: (fields) => ({
      ...fields,
      at: new Date(fields.at!).toISOString().replace(".000", ""),
    }),
  });
}

const startOf = (lease: Lease) =>
  Date.parse(lease.start_time ?? lease.grant_time ?? lease.create_time);

function Grid({
  gpus,
  leases,
  first,
  days,
}: {
  gpus: Device[];
  leases: Lease[];
  first: number;
  days: number;
}) {
  const now = useNow(30);
  const { isUser } = useSession();
  const [start, end] = [dayStart(first), dayStart(first + days)];
  const at = (time: number) =>
    (100 * (Math.min(Math.max(time, start), end) - start)) / (end - start);
  const ticks = Array.from({ length: days > 1 ? days : 8 }, (_, i) =>
    days > 1 ? dayStart(first + i) : dayStart(first, 3 * i),
  );
  const tickText = (time: number) =>
    new Date(time).toLocaleString(
      [],
      days > 1 ? { weekday: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" },
    );
  const bar = (lease: Lease) => {
    const from = startOf(lease);
    const to = lease.expire_time ? Date.parse(lease.expire_time) : now;
    if (to < start || from > end) return null;
    const who = lease.group || lease.owner;
    const kind = lease.state === "booked" ? "booked" : "leased";
    const text = `${who} has it ${kind} from ${clock(from)}${lease.expire_time ? ` to ${clock(to)}` : ", with no set end"}`;
    return (
      <span
        key={lease.id}
        class={`slot fill ${kind} ${at(to) - at(from) < SHORT_PERCENT ? "short" : ""}`}
        role="img"
        aria-label={text}
        title={`${text}\n${lease.purpose}`}
        style={{ left: `${at(from)}%`, width: `${at(to) - at(from)}%` }}
      >
        <span>
          <strong>{who}</strong> {!lease.expire_time && "(no set end) "}
          {lease.purpose}
        </span>
      </span>
    );
  };
  const onClick = (gpu: Device, event: MouseEvent) => {
    if (!isUser || event.target !== event.currentTarget) return;
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    book(gpus, gpu.name, start + ((end - start) * (event.clientX - left)) / width - HOUR_MS);
  };
  return (
    <div class={isUser ? "calendar bookable" : "calendar"}>
      <div class="rules muted">
        {ticks.map((time) => (
          <span key={time} style={{ left: `${at(time)}%` }}>
            {tickText(time)}
          </span>
        ))}
        {now > start && now < end && <span class="now" style={{ left: `${at(now)}%` }} />}
      </div>
      {gpus.map((gpu) => (
        <div key={gpu.name} class="row">
          <a href={link("device", { name: gpu.name })}>{shortName(gpu.name)}</a>
          <div onClick={(event) => onClick(gpu, event)}>
            {leases
              .filter((it) => isOn(it, gpu))
              .sort((a, b) => startOf(a) - startOf(b))
              .map(bar)}
          </div>
        </div>
      ))}
    </div>
  );
}

export function Calendar({ query }: Route) {
  const { isUser } = useSession();
  const gpus =
    useApi<{ devices: Device[] }>("devices", { type: "GPU" }, 30).data?.devices.filter(
      (it) => it.name,
    ) ?? [];
  const answer = useApi<{ leases: Lease[] }>("leases", {}, 3);
  const days = query.get("days") === "1" ? 1 : 7;
  const first = Math.min(Math.max(Math.trunc(Number(query.get("from"))) || 0, 0), 3650);
  const move = (to: number) => changeQuery({ from: to > 0 ? String(to) : "" });
  const dates = new Intl.DateTimeFormat([], { dateStyle: "medium" }).formatRange(
    dayStart(first),
    dayStart(first + days - 1),
  );
  const controls = (
    <>
      <button aria-label="Earlier" aria-disabled={first === 0} onClick={() => move(first - days)}>
        ‹
      </button>
      <button onClick={() => move(0)}>Today</button>
      <button aria-label="Later" onClick={() => move(first + days)}>
        ›
      </button>
      <Choice
        label="Span"
        options={[
          ["1", "Day"],
          ["7", "Week"],
        ]}
        value={String(days)}
        onChange={(it) => changeQuery({ days: it })}
      />
    </>
  );
  return (
    <>
      <Heading title="Calendar">
        {isUser && gpus.length > 0 && (
          <button class="primary" onClick={() => book(gpus, "", dayStart(first, 9))}>
            Book GPUs
          </button>
        )}
      </Heading>
      <Loaded answer={answer}>
        {({ leases }) => {
          const bookings = leases.filter((it) => it.state === "booked");
          return (
            <>
              <Panel title={dates} controls={controls}>
                <Grid gpus={gpus} leases={leases} first={first} days={days} />
                <p class="key muted">
                  <Legend
                    items={[
                      ["leased", "leased"],
                      ["booked", "booked"],
                    ]}
                  />
                  <span>
                    Times are in {Intl.DateTimeFormat().resolvedOptions().timeZone}.
                    {isUser && " Click a free time to book it."}
                  </span>
                </p>
              </Panel>
              {bookings.length > 0 ? (
                <Panel title="Bookings">
                  <Bookings leases={bookings} />
                </Panel>
              ) : (
                <Empty command={'gpuyard lease acquire --at "tomorrow 9:00" --for 4h'}>
                  Nothing is booked. A booking keeps GPUs for you at a set time, as for a deadline
                  or a class.
                </Empty>
              )}
            </>
          );
        }}
      </Loaded>
    </>
  );
}
