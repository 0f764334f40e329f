// Is a GPU free, and who has the others?
import { useApi, useNow } from "../api";
import { standingOf, taskOf, type Standing } from "../devices";
import { count, plural, since, wishText } from "../format";
import { useJobs } from "../job/list";
import { Findings } from "../parts/findings";
import { Empty, Heading, Legend, Loaded, Notice, Panel, Prose } from "../parts/layout";
import { expectedStart } from "../parts/lease_tables";
import { State, stateName } from "../parts/state";
import { Table } from "../parts/table";
import { Tile } from "../parts/tile";
import { link } from "../route";
import { useSession } from "../session";
import type { Device, DeviceHistory, Finding, Lease, UserQueue } from "../types";

/** Each text with how often it occurs, the commonest first. */
function tally(texts: string[]): [string, number][] {
  const counts = new Map<string, number>();
  for (const text of texts) counts.set(text, (counts.get(text) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1] || a[0].localeCompare(b[0]));
}

function headline(standings: Standing[]): string {
  const free = standings.filter((it) => it.state === "idle").length;
  const all = standings.length;
  if (all === 0) return "There is no GPU";
  if (all === 1) return free ? "The GPU is free" : `The GPU is ${stateName(standings[0]!.state)}`;
  if (free === 0) return `None of ${all} GPUs is free`;
  return free === all
    ? `All ${all} GPUs are free`
    : `${free} of ${all} GPUs ${free === 1 ? "is" : "are"} free`;
}

function Summary({ standings }: { standings: Standing[] }) {
  const holders = tally(standings.flatMap((it) => it.users));
  return (
    <Heading
      title={headline(standings)}
      detail={holders.map(([user, gpus]) => (
        <span key={user}>
          <strong>{user}</strong> has {gpus}
        </span>
      ))}
    >
      {standings.length > 1 &&
        tally(standings.map((it) => it.state)).map(([state, gpus]) => (
          <State key={state} state={state} label={`${gpus} ${stateName(state)}`} />
        ))}
    </Heading>
  );
}

function Devices({
  devices,
  notes,
  leases,
}: {
  devices: Device[];
  notes: string[];
  leases: Lease[];
}) {
  const now = useNow();
  const { servers } = useSession();
  const past = useApi<{ history: DeviceHistory[] }>("history", { steps: 60 }, 20).data?.history;
  const histories = new Map(past?.map((it) => [it.device, it]));
  const gpus = devices.filter((it) => it.type === "GPU" && it.name);
  const standings = new Map(devices.map((it) => [it, standingOf(it, leases, now)]));
  const size = devices.length > 20 ? "small" : devices.length <= 3 ? "large" : "medium";
  // A GPU that another server owns has no name, and is listed among those of its node.
  const nodes = new Map<string | undefined, Device[]>();
  let task = devices.map(taskOf).find(Boolean);
  for (const device of devices) {
    task = taskOf(device) ?? task;
    nodes.set(task, [...(nodes.get(task) ?? []), device]);
  }
  return (
    <>
      <Summary standings={gpus.map((it) => standings.get(it)!)} />
      {notes
        .filter((it) => !it.endsWith(" is unreachable"))
        .map((note) => (
          <Notice key={note} tone="plain">
            <Prose text={note} />
          </Notice>
        ))}
      {gpus.length === 0 && (
        <Empty command="gpuyard-server --emulate-gpus 2">
          Jobs run on the CPU. The findings below say why no GPU was found. To try gpuyard without
          one, start the server with emulated GPUs.
        </Empty>
      )}
      {[...nodes].map(([task, members]) => (
        <section key={task} class="node">
          {task !== undefined && (
            <h2>
              Node {task} <span class="muted">{servers[Number(task)]?.address}</span>
            </h2>
          )}
          <ul class={`tiles ${size}`} aria-label="Devices">
            {members.map((it) => (
              <Tile
                key={it.name || it.uuid}
                device={it}
                standing={standings.get(it)!}
                history={histories.get(it.name)}
              />
            ))}
          </ul>
        </section>
      ))}
      <p class="key muted">
        <span>
          Lines show the load in the last hour, and dots a time with no reading. Bars show memory:
        </span>
        <Legend
          items={[
            ["live", "jobs"],
            ["cached", "cache"],
            ["outside", "other programs"],
          ]}
        />
      </p>
    </>
  );
}

const MOST_WAITERS = 8;

function Waiting({ leases }: { leases: Lease[] }) {
  const now = useNow();
  const isCluster = useSession().servers.length > 1;
  const jobs = useJobs({ state: "waiting", limit: MOST_WAITERS }).data;
  const queues = useApi<{ users: UserQueue[] }>("queue/counts", {}, isCluster ? Infinity : 5).data;
  const requests = leases.filter((it) => it.state === "waiting");
  const rows = [
    ...requests
      .slice(0, MOST_WAITERS)
      .map((it) => ({ ...it, wants: wishText(it.wish), to: link("leases") })),
    ...(jobs?.jobs ?? []).map((it) => ({
      ...it,
      wants: "a job",
      to: link("job", { id: it.id }),
      expected_start_time: null,
    })),
  ];
  const commands = queues?.users.filter((it) => it.waiting > 0) ?? [];
  const more = [
    requests.length > MOST_WAITERS && [
      link("leases"),
      plural(requests.length - MOST_WAITERS, "more lease request"),
    ],
    jobs?.left_out && [link("jobs", { state: "waiting" }), plural(jobs.left_out, "more job")],
    commands.length > 0 && [
      link("queue"),
      `Queued commands: ${commands.map((it) => `${it.user} ${count(it.waiting)}`).join(", ")}`,
    ],
  ].filter((it) => Array.isArray(it));
  return (
    <Panel title="Waiting">
      {jobs && rows.length + more.length === 0 && <p class="muted">Nobody is waiting.</p>}
      {rows.length > 0 && (
        <Table
          rows={rows}
          keyOf={(it) => it.id}
          columns={[
            { title: "User", kind: "key", cell: (it) => <strong>{it.owner}</strong> },
            { title: "For", kind: "key", cell: (it) => <a href={it.to}>{it.wants}</a> },
            { title: "Why", kind: "text", cell: (it) => <Prose text={it.state_cause} /> },
            { title: "Waited", kind: "number", cell: (it) => since(it.create_time, now) },
            { title: "Starts", kind: "number", cell: expectedStart },
          ]}
        />
      )}
      {more.map(([to, text]) => (
        <p key={to}>
          <a href={to}>{text}</a>
        </p>
      ))}
    </Panel>
  );
}

function Health() {
  const doctor = useApi<{ findings: Finding[] }>("doctor", {}, 5);
  return (
    <Panel title="Health">
      <Loaded answer={doctor}>
        {({ findings }) =>
          findings.length ? (
            <Findings findings={findings} />
          ) : (
            <p>
              <State state="done" label="Nothing is wrong." />
            </p>
          )
        }
      </Loaded>
    </Panel>
  );
}

export function Overview() {
  const devices = useApi<{ devices: Device[]; notes: string[] }>("devices", {}, 2);
  const leases = useApi<{ leases: Lease[] }>("leases", {}, 2).data?.leases ?? [];
  return (
    <Loaded answer={devices}>
      {(data) => (
        <>
          <Devices {...data} leases={leases} />
          <div class="columns">
            <Waiting leases={leases} />
            <Health />
          </div>
        </>
      )}
    </Loaded>
  );
}
