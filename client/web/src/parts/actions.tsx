// The buttons that change something. Each is there only if the caller's role allows it.
import { shortName, shortNames } from "../format";
import { useSession } from "../session";
import type { Device, Job, Lease, QueuedCommand } from "../types";
import { ask, type Question } from "./dialog";

function Action({ label, of, question }: { label: string; of: string; question: Question }) {
  return (
    <button aria-label={`${label} ${of}`} onClick={() => ask(question)}>
      {label}
    </button>
  );
}

function Whose({ owner }: { owner: string }) {
  return useSession().owns(owner) ? (
    <>It is yours.</>
  ) : (
    <strong>It belongs to {owner}, and not to you.</strong>
  );
}

export const isActive = ({ state }: { state: string }) =>
  state === "waiting" || state === "running";

export function CancelJob({ job }: { job: Job }) {
  if (!useSession().mayEnd(job.owner) || !isActive(job)) return null;
  const question = {
    title: `Cancel job ${job.id}?`,
    body: (
      <p>
        <Whose owner={job.owner} /> Its work so far is lost.
      </p>
    ),
    verb: "Cancel the job",
    done: `Job ${job.id} is cancelled.`,
    path: "cancel",
    parameters: () => ({ id: job.id }),
  };
  return <Action label="Cancel" of={`job ${job.id}`} question={question} />;
}

export function CancelCommand({ command }: { command: QueuedCommand }) {
  if (!useSession().mayEnd(command.owner) || !isActive(command) || command.cancelling) return null;
  const question = {
    title: `Cancel command ${command.id}?`,
    body: (
      <p>
        <Whose owner={command.owner} />{" "}
        {command.state === "running" ? "Its processes are stopped." : "It will not start."}
      </p>
    ),
    verb: "Cancel the command",
    done: `Command ${command.id} is cancelled.`,
    path: "queue/cancel",
    parameters: () => ({ id: command.id }),
  };
  return <Action label="Cancel" of={`command ${command.id}`} question={question} />;
}

export function Release({ lease }: { lease: Lease }) {
  if (!useSession().mayEnd(lease.owner) || lease.state === "ending") return null;
  const gpus = shortNames(lease.gpus.map((it) => it.name));
  const [label, noun, effect] =
    lease.state === "booked"
      ? ["Cancel", "booking", `Others can then have ${gpus} at that time.`]
      : lease.state === "waiting"
        ? ["Cancel", "request", "It loses its place in the queue."]
        : ["Release", "lease", `Others get ${gpus} once its processes have left.`];
  const question = {
    title: `${label} ${noun} ${lease.id}?`,
    body: (
      <p>
        <Whose owner={lease.owner} /> {effect}
      </p>
    ),
    verb: `${label} the ${noun}`,
    done: `The ${noun} is ${label === "Cancel" ? "cancelled" : "released"}.`,
    path: "lease/release",
    parameters: () => ({ id: lease.id }),
  };
  return <Action label={label} of={`${noun} ${lease.id}`} question={question} />;
}

export function Drain({ device }: { device: Device }) {
  if (!useSession().isAdmin || device.type !== "GPU") return null;
  const name = shortName(device.name);
  const holders = [...new Set(device.holders.map((it) => it.user))].join(", ");
  const drain: Question = {
    title: `Drain ${name}?`,
    body: (
      <>
        <p>
          Nobody gets a new job or lease on it until it is undrained.{" "}
          {holders && <strong>It is leased to {holders}, who keeps it and is told.</strong>}
        </p>
        <label>
          Reason, which everybody sees <input name="reason" autoComplete="off" />
        </label>
      </>
    ),
    verb: "Drain the GPU",
    done: `${name} is drained.`,
    path: "drain",
    parameters: ({ reason }) => ({ device: device.name, reason }),
  };
  const undrain: Question = {
    title: `Undrain ${name}?`,
    body: (
      <p>
        Everybody’s jobs and leases may use it again.{" "}
        {device.state === "faulty" && "Its errors so far are set aside, and it is tested first."}
      </p>
    ),
    verb: "Undrain the GPU",
    done: `${name} is undrained.`,
    harmless: true,
    path: "undrain",
    parameters: () => ({ device: device.name }),
  };
  return (
    <>
      {device.state !== "draining" && <Action label="Drain" of={name} question={drain} />}
      {["draining", "faulty"].includes(device.state) && (
        <Action label="Undrain" of={name} question={undrain} />
      )}
    </>
  );
}
