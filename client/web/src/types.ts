// The parts of /api/'s JSON that the page reads. The comments in proto/gpuyard/v1/ explain them.
// A time is text in RFC 3339, and null is unknown.

export interface Server {
  task: number;
  address: string;
  state: string;
  state_cause: string;
  version: string;
  user: string;
  role: string;
}

export interface Device {
  name: string;
  type: string;
  uuid: string;
  model: string;
  state: string;
  state_cause: string;
  emulated: boolean;
  memory_total_bytes: number;
  memory_live_bytes: number;
  memory_cached_bytes: number;
  memory_outside_bytes: number | null;
  jobs: number;
  pci_id: string;
  compute_capability: string;
  peers: string[];
  cores: number;
  vector_instructions: string;
  utilization_percent: number | null;
  temperature_celsius: number | null;
  power_watts: number | null;
  power_limit_watts: number | null;
  ecc_corrected_errors: number | null;
  ecc_uncorrected_errors: number | null;
  xid_errors: number | null;
  last_xid: number | null;
  processes: GpuProcess[] | null;
  holders: { lease_id: string; user: string; purpose: string; memory_bytes: number }[];
  reading_error: string;
  mig_parent_uuid: string;
  clock_mhz: number | null;
  max_clock_mhz: number | null;
  throttle_causes: string[] | null;
  pcie_rx_bytes_per_second: number | null;
  pcie_tx_bytes_per_second: number | null;
  pcie_generation: number | null;
  pcie_lanes: number | null;
  max_pcie_lanes: number | null;
}

export interface GpuProcess {
  pid: number;
  user: string;
  command: string;
  memory_bytes: number | null;
  kind: string;
}

export type Series = (number | null)[];

export interface DeviceHistory {
  device: string;
  start_time: string;
  step_seconds: number;
  states: string[];
  busy_percent: Series;
  utilization_percent: Series;
  memory_used_bytes: Series;
  temperature_celsius: Series;
  power_watts: Series;
}

export interface Finding {
  code: string;
  severity: string;
  device: string;
  message: string;
  fix: string;
}

export interface Job {
  id: string;
  owner: string;
  state: string;
  state_cause: string;
  priority: number;
  queue_position: number;
  devices: string[];
  nodes: number;
  fraction: number;
  create_time: string;
  wait_seconds: number;
  run_seconds: number;
  predicted_seconds: number;
  fallback_cause: string;
  detached: boolean;
}

export interface Placement {
  node: string;
  op: string;
  device: string;
  reason: string;
  rule: string;
  part_of: string;
  split_over: string[];
}

export interface Stage {
  device: string;
  lane: string;
  name: string;
  nodes: string[];
  copied_bytes: number;
  predicted_seconds: number;
  repeats: boolean;
}

export interface StageRun {
  stage: number;
  start_seconds: number;
  seconds: number;
  iterations: number;
}

export interface DeviceSummary {
  device: string;
  emulated: boolean;
  nodes: number;
  predicted_seconds: number;
  measured_seconds: number;
  bytes_in: number;
  bytes_out: number;
}

export interface JobReport {
  report: {
    placement: Placement[];
    warnings: string[];
    shortcuts: string[];
    copies: { node: string; source: string; destination: string; size_bytes: number }[];
    memory: { device: string; peak_bytes: number }[];
    predicted_seconds: number;
    devices: DeviceSummary[];
    summarized: boolean;
  };
  edge_sources: number[];
  edge_targets: number[];
  stages: Stage[];
  timeline: StageRun[];
  timeline_cut: boolean;
  iterations: number;
}

export interface Wish {
  count: number;
  min_memory_bytes: number;
  model: string;
  devices: string[];
  memory_bytes: number;
}

export interface Lease {
  id: string;
  state: string;
  state_cause: string;
  owner: string;
  group: string;
  purpose: string;
  wish: Wish | null;
  gpus: { name: string }[];
  queue_position: number;
  create_time: string;
  grant_time: string | null;
  start_time: string | null;
  expire_time: string | null;
  expected_start_time: string | null;
  time_limit_seconds: number | null;
  idle_duration_seconds: number | null;
  mean_utilization_percent: number | null;
  notices: { kind: string; message: string }[];
}

export interface QueuedCommand {
  id: number;
  state: string;
  state_cause: string;
  owner: string;
  name: string;
  command?: string | null;
  wish: Wish | null;
  gpus: string[];
  create_time: string;
  start_time: string | null;
  end_time: string | null;
  expected_start_time: string | null;
  exit_status: number | null;
  peak_memory_bytes: number | null;
  mean_load: number | null;
  cancelling: boolean;
}

export interface UserQueue {
  user: string;
  waiting: number;
  running: number;
  stalled: number;
}

export interface Histogram {
  bounds: number[];
  counts: number[];
  sum: number;
}

export interface ModelVersion {
  version: number;
  publish_time: string | null;
  size_bytes: number;
  replicas: string[];
  batching_verdict: { batched: boolean; reason: string } | null;
  stats: {
    calls: number;
    failures: number;
    rows: number;
    executions: number;
    batch_rows: Histogram | null;
    latency_seconds: Histogram | null;
  } | null;
}

export interface NamedModel {
  name: string;
  owner: string;
  shared: boolean;
  current_version: number;
  versions: ModelVersion[];
  problems: string[];
}

export interface UploadedModel {
  id: string;
  name: string;
  size_bytes: number;
  replicas: string[];
  last_use_time: string | null;
}

export interface Usage {
  user: string;
  gpu_hours: number;
  job_gpu_hours: number;
  leased_gpu_hours: number;
  unleased_gpu_hours: number;
  used_gpu_hours: number | null;
  idle_gpu_hours: number | null;
  unmeasured_gpu_hours: number;
  energy_kwh: number | null;
}
