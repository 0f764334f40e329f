// One job. Everybody sees its figures, and only its owner sees inside it.
import { useEffect, useState } from "preact/hooks";
import { useApi } from "../api";
import { clock, count, seconds, sentence, UNKNOWN } from "../format";
import { GraphView } from "../job/graph_view";
import { Predictions } from "../job/predictions";
import { Timeline } from "../job/timeline";
import { CancelJob, isActive } from "../parts/actions";
import { DeviceLinks } from "../parts/device_links";
import { Empty, Facts, Heading, Loaded, Notice, Prose } from "../parts/layout";
import type { Route } from "../route";
import { useSession } from "../session";
import type { Job, JobReport } from "../types";
import { JobState } from "./jobs";

function Inside({ job }: { job: Job }) {
  const answer = useApi<JobReport>("report", { id: job.id }, isActive(job) ? 5 : Infinity);
  if (answer.error?.reason === "REPORT_NOT_FOUND" && isActive(job)) {
    return <Empty>The job has yet to be planned.</Empty>;
  }
  return (
    <Loaded answer={answer}>
      {(data) => (
        <>
          {[...data.report.warnings, ...data.report.shortcuts].map((text) => (
            <Notice key={text} tone="warn">
              <Prose text={sentence(text)} />
            </Notice>
          ))}
          {data.report.summarized ? (
            <Empty command="gpuyard plan GRAPH.json --detail">
              The server keeps no drawing of a graph of over 20,000 nodes. This command lists each
              node’s device and reason.
            </Empty>
          ) : (
            <GraphView data={data} />
          )}
          <Timeline data={data} />
          <Predictions data={data} complete={job.state === "done"} />
        </>
      )}
    </Loaded>
  );
}

export function JobPage({ query }: Route) {
  const id = query.get("id") ?? "";
  const session = useSession();
  const [ended, setEnded] = useState(false);
  const answer = useApi<Job>("job", { id }, ended ? Infinity : 2);
  const job = answer.data;
  useEffect(() => job && setEnded(!isActive(job)), [job]);
  const detail = job && (
    <>
      <JobState job={job} />
      <span>
        by <strong>{job.owner}</strong>
      </span>
      <span>arrived {clock(job.create_time)}</span>
      {job.devices.length > 0 && (
        <span>
          on <DeviceLinks names={job.devices} />
        </span>
      )}
      {job.detached && <span>detached</span>}
    </>
  );
  return (
    <>
      <Heading title={`Job ${id}`} detail={detail}>
        {job && <CancelJob job={job} />}
      </Heading>
      <Loaded answer={answer}>
        {(job) => (
          <>
            {job.state_cause && (
              <Notice tone={job.state === "failed" ? "bad" : "plain"}>
                <Prose text={sentence(job.state_cause)} />
              </Notice>
            )}
            <Facts
              kind="figures"
              rows={[
                ["Nodes", count(job.nodes)],
                ["Waited", seconds(job.wait_seconds)],
                ["Predicted", job.predicted_seconds ? seconds(job.predicted_seconds) : UNKNOWN],
                ["Ran", seconds(job.run_seconds)],
                ["Priority", job.priority],
              ]}
            />
            {session.owns(job.owner) ? (
              <Inside job={job} />
            ) : (
              <Empty command="gpuyard web">
                Only a job’s owner sees its graph and its timeline. If it is yours, start your own
                page.
              </Empty>
            )}
          </>
        )}
      </Loaded>
    </>
  );
}
