import { useNow } from "../api";
import { bytes, clock, percent, since, span, UNKNOWN, wishText } from "../format";
import { useSession } from "../session";
import type { Lease } from "../types";
import { Release } from "./actions";
import { DeviceLinks } from "./device_links";
import { Prose } from "./layout";
import { State } from "./state";
import { Table, type Column } from "./table";

const USER: Column<Lease> = {
  title: "User",
  kind: "key",
  cell: (it) => <strong>{it.group ? `${it.owner}, for ${it.group}` : it.owner}</strong>,
};

const GPUS: Column<Lease> = {
  title: "GPUs",
  kind: "key",
  cell: ({ wish, gpus }) => (
    <>
      {wish?.memory_bytes ? `${bytes(wish.memory_bytes)} of ` : ""}
      <DeviceLinks names={gpus.map((it) => it.name)} />
    </>
  ),
};

const PURPOSE: Column<Lease> = {
  title: "Purpose",
  kind: "text",
  cell: ({ purpose, state_cause, notices }) => (
    <>
      {purpose}
      {[state_cause, ...notices.map((it) => it.message)].filter(Boolean).map((remark) => (
        <p key={remark} class="muted">
          <Prose text={remark} />
        </p>
      ))}
    </>
  ),
};

function LeaseTable({ leases, columns }: { leases: Lease[]; columns: Column<Lease>[] }) {
  const id: Column<Lease> = { title: "Id", cell: (it) => <span class="id">{it.id}</span> };
  const action: Column<Lease> = {
    title: "Action",
    kind: "action",
    cell: (it) => <Release lease={it} />,
  };
  return (
    <Table
      rows={leases}
      keyOf={(it) => it.id}
      columns={[...columns, id, useSession().isUser && action]}
    />
  );
}

export function HeldLeases({ leases }: { leases: Lease[] }) {
  const now = useNow();
  const idle = ({ idle_duration_seconds: time }: Lease) => (time === 0 ? "no" : span(time));
  const columns: Column<Lease>[] = [
    USER,
    GPUS,
    { title: "State", kind: "key", cell: (it) => <State state={it.state} /> },
    PURPOSE,
    {
      title: "Held for",
      kind: "number",
      cell: (it) => since(it.grant_time ?? it.create_time, now),
    },
    { title: "Ends", cell: (it) => (it.expire_time ? clock(it.expire_time) : "with its holder") },
    { title: "Mean load", kind: "number", cell: (it) => percent(it.mean_utilization_percent) },
    { title: "Idle", kind: "number", cell: idle },
  ];
  return <LeaseTable leases={leases} columns={columns} />;
}

export const expectedStart = ({
  expected_start_time: time,
}: {
  expected_start_time: string | null;
}) => (time ? clock(time) : UNKNOWN);

export function WaitingLeases({ leases }: { leases: Lease[] }) {
  const now = useNow();
  const length = (it: Lease) =>
    it.time_limit_seconds ? ` for ${span(it.time_limit_seconds)}` : "";
  const columns: Column<Lease>[] = [
    { title: "Place", kind: "key", cell: (it) => `#${it.queue_position}` },
    USER,
    { title: "Wants", kind: "key", cell: (it) => wishText(it.wish) + length(it) },
    PURPOSE,
    { title: "Waited", kind: "number", cell: (it) => since(it.create_time, now) },
    { title: "Expected start", cell: expectedStart },
  ];
  return <LeaseTable leases={leases} columns={columns} />;
}

export function Bookings({ leases }: { leases: Lease[] }) {
  const columns: Column<Lease>[] = [
    USER,
    GPUS,
    { title: "From", cell: (it) => clock(it.start_time!) },
    { title: "To", cell: (it) => clock(it.expire_time!) },
    PURPOSE,
  ];
  const byStart = [...leases].sort((a, b) => a.start_time!.localeCompare(b.start_time!));
  return <LeaseTable leases={byStart} columns={columns} />;
}
