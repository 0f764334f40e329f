import { useEffect, useState } from "preact/hooks";
import { clock, count, percent, seconds } from "../format";
import { useJobs } from "../job/list";
import { CancelJob } from "../parts/actions";
import { DeviceLinks } from "../parts/device_links";
import { Choice, Empty, Heading, Loaded, Prose } from "../parts/layout";
import { State } from "../parts/state";
import { Table } from "../parts/table";
import { changeQuery, link, type Route } from "../route";
import { useSession } from "../session";
import type { Job } from "../types";

const STATES: [string, string][] = [
  ["", "All"],
  ["waiting", "Waiting"],
  ["running", "Running"],
  ["done", "Done"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];
const FIRST_JOBS = 50;
const TYPING_PAUSE_MS = 200;

export function JobState({ job }: { job: Job }) {
  const { state, queue_position: place, fraction } = job;
  const more = state === "running" ? ` ${percent(100 * fraction)}` : place > 0 ? ` #${place}` : "";
  return <State state={state} label={state + more} />;
}

/** The value, once it has stopped changing. */
function useSettled(value: string): string {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

function JobTable({ jobs }: { jobs: Job[] }) {
  return (
    <Table
      rows={jobs}
      keyOf={(it) => it.id}
      columns={[
        {
          title: "Job",
          kind: "key",
          cell: ({ id }) => (
            <a class="id" href={link("job", { id })}>
              {id}
            </a>
          ),
        },
        { title: "User", kind: "key", cell: (it) => <strong>{it.owner}</strong> },
        { title: "State", kind: "key", cell: (it) => <JobState job={it} /> },
        {
          title: "Devices",
          cell: (it) => it.devices.length > 0 && <DeviceLinks names={it.devices} />,
        },
        {
          title: "Note",
          kind: "text",
          cell: (it) => <Prose text={it.state_cause || it.fallback_cause} />,
        },
        { title: "Nodes", kind: "number", cell: (it) => count(it.nodes) },
        { title: "Arrived", kind: "number", cell: (it) => clock(it.create_time) },
        { title: "Waited", kind: "number", cell: (it) => seconds(it.wait_seconds) },
        {
          title: "Ran",
          kind: "number",
          cell: (it) => (it.run_seconds ? seconds(it.run_seconds) : ""),
        },
        useSession().isUser && {
          title: "Action",
          kind: "action",
          cell: (it) => <CancelJob job={it} />,
        },
      ]}
    />
  );
}

export function Jobs({ query }: Route) {
  const session = useSession();
  const [search = "", state = "", owner = ""] = ["search", "state", "owner"].map(
    (it) => query.get(it) ?? "",
  );
  const [limit, setLimit] = useState(FIRST_JOBS);
  const answer = useJobs({ search: useSettled(search), state, owner, limit });
  return (
    <>
      <Heading title="Jobs">
        <input
          type="search"
          aria-label="Search the jobs"
          placeholder="Search by id, user, device or note"
          value={search}
          onInput={(it) => changeQuery({ search: it.currentTarget.value })}
        />
        <Choice
          label="State"
          options={STATES}
          value={state}
          onChange={(it) => changeQuery({ state: it })}
        />
        {session.isUser && (
          <Choice
            label="Owner"
            options={[
              ["", "Everybody’s"],
              [session.user, "Mine"],
            ]}
            value={owner}
            onChange={(it) => changeQuery({ owner: it })}
          />
        )}
      </Heading>
      <Loaded answer={answer}>
        {({ jobs, left_out }) =>
          jobs.length > 0 ? (
            <div class="panel">
              <JobTable jobs={jobs} />
              {left_out > 0 && (
                <button class="more" onClick={() => setLimit(2 * limit)}>
                  Load more of the other {count(left_out)}
                </button>
              )}
            </div>
          ) : search || state || owner ? (
            <Empty>
              No job matches. <a href={link("jobs")}>Show all jobs.</a>
            </Empty>
          ) : (
            <Empty command="gpuyard run examples/two_towers.json">
              No job has run since the server started. Run a graph or a model from any client, and
              this page shows where each node went, and why.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
