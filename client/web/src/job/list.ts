import { useEffect, useState } from "preact/hooks";
import { useApi, type Answer, type Parameters } from "../api";
import type { Job } from "../types";

export interface JobList {
  jobs: Job[];
  left_out: number;
}

const LEAST_SECONDS = 3;
const JOBS_PER_LEAST_SECONDS = 1500;

/** The server lists all its jobs for each answer, so a long list is asked for less often. */
export function useJobs(parameters: Parameters): Answer<JobList> {
  const [seconds, setSeconds] = useState(LEAST_SECONDS);
  const answer = useApi<JobList>("jobs", parameters, seconds);
  const total = answer.data ? answer.data.jobs.length + answer.data.left_out : 0;
  useEffect(() => {
    const doublings = Math.ceil(Math.log2(Math.max(total / JOBS_PER_LEAST_SECONDS, 1)));
    setSeconds(LEAST_SECONDS * 2 ** Math.min(doublings, 4));
  }, [total]);
  return answer;
}
