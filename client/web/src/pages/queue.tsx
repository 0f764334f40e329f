// The queue of commands. The server never has a command's text, so others' show only their names.
import { useApi, useNow } from "../api";
import { bytes, count, percent, since, span, wishText } from "../format";
import { CancelCommand, isActive } from "../parts/actions";
import { DeviceLinks } from "../parts/device_links";
import { Empty, Heading, Loaded, Notice, Panel, Prose } from "../parts/layout";
import { expectedStart } from "../parts/lease_tables";
import { State } from "../parts/state";
import { Table, type Column } from "../parts/table";
import { useSession } from "../session";
import type { QueuedCommand, UserQueue } from "../types";

type Columns = Column<QueuedCommand>[];

function Commands({
  title,
  commands,
  columns,
}: {
  title: string;
  commands: QueuedCommand[];
  columns: Columns;
}) {
  const { isUser } = useSession();
  if (commands.length === 0) return null;
  const describe = ({ name, command, state_cause }: QueuedCommand) => (
    <>
      {name} {command && command !== name && <code>{command}</code>}
      {state_cause && (
        <p class="muted">
          <Prose text={state_cause} />
        </p>
      )}
    </>
  );
  return (
    <Panel title={title}>
      <Table
        rows={commands}
        keyOf={(it) => it.id}
        columns={[
          { title: "Id", kind: "key", cell: (it) => <span class="id">{it.id}</span> },
          { title: "User", kind: "key", cell: (it) => <strong>{it.owner}</strong> },
          {
            title: "State",
            kind: "key",
            cell: (it) => <State state={it.cancelling ? "ending" : it.state} />,
          },
          { title: "Command", kind: "text", cell: describe },
          {
            title: "GPUs",
            cell: (it) => (it.gpus.length ? <DeviceLinks names={it.gpus} /> : wishText(it.wish)),
          },
          ...columns,
          isUser &&
            commands.some(isActive) && {
              title: "Action",
              kind: "action",
              cell: (it) => <CancelCommand command={it} />,
            },
        ]}
      />
    </Panel>
  );
}

function Lists({ commands, waitingInAll }: { commands: QueuedCommand[]; waitingInAll: number }) {
  const now = useNow();
  const ran = ({ start_time, end_time }: QueuedCommand) =>
    start_time
      ? span(((end_time ? Date.parse(end_time) : now) - Date.parse(start_time)) / 1000)
      : "";
  const started: Columns = [
    { title: "Ran", kind: "number", cell: ran },
    {
      title: "Mean load",
      kind: "number",
      cell: (it) => it.start_time && percent(it.mean_load && 100 * it.mean_load),
    },
    {
      title: "Peak memory",
      kind: "number",
      cell: (it) => it.start_time && bytes(it.peak_memory_bytes),
    },
  ];
  const waiting: Columns = [
    { title: "Waited", kind: "number", cell: (it) => since(it.create_time, now) },
    { title: "Expected start", kind: "number", cell: expectedStart },
  ];
  const exit: Column<QueuedCommand> = {
    title: "Exit",
    kind: "number",
    cell: (it) => it.start_time && count(it.exit_status),
  };
  const inState = (state: string) => commands.filter((it) => it.state === state);
  const listed = inState("waiting").length;
  return (
    <>
      <Commands title="Running" commands={inState("running")} columns={started} />
      <Commands
        title={
          waitingInAll > listed
            ? `Waiting, the first ${listed} of ${count(waitingInAll)}`
            : "Waiting"
        }
        commands={inState("waiting")}
        columns={waiting}
      />
      <Commands
        title="Yours that have ended"
        commands={commands.filter((it) => !isActive(it)).sort((a, b) => b.id - a.id)}
        columns={[...started, exit]}
      />
    </>
  );
}

function OneQueue() {
  const answer = useApi<{ commands: QueuedCommand[]; users: UserQueue[] }>("queue", {}, 3);
  const users = answer.data?.users ?? [];
  const detail = users.map(({ user, running, waiting }) => (
    <span key={user}>
      <strong>{user}</strong> has {count(running)} running and {count(waiting)} waiting
    </span>
  ));
  return (
    <>
      <Heading title="Command queue" detail={detail} />
      {users
        .filter((it) => it.stalled > 0)
        .map(({ user, stalled }) => (
          <Notice key={user} tone="warn">
            {count(stalled)} of {user}’s commands cannot start, since their runner is gone. It
            starts again when {user} runs <code>gpuyard queue list</code>.
          </Notice>
        ))}
      <Loaded answer={answer}>
        {({ commands }) =>
          commands.length > 0 ? (
            <Lists
              commands={commands}
              waitingInAll={users.reduce((sum, it) => sum + it.waiting, 0)}
            />
          ) : (
            <Empty command="gpuyard queue add -- python train.py">
              The queue is empty. A queued command starts when a GPU is free for it, even after you
              have logged out.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}

export function Queue() {
  const { servers } = useSession();
  if (servers.length === 1) return <OneQueue />;
  return (
    <>
      <Heading title="Command queue" />
      <Empty command={`gpuyard web --address ${servers[0]?.address}`}>
        Each machine has a queue of its own, so a cluster has none to show. Start a page for one
        node to see that node’s.
      </Empty>
    </>
  );
}
