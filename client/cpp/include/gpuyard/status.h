// What a machine is used for, and what is wrong with it. docs/monitoring.md explains each.
//
//   absl::StatusOr<std::vector<Finding>> findings = pool.Diagnose();
//   if (findings.ok()) std::cout << *findings;
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "gpuyard/call_options.h"

namespace gpuyard {

// A pool's server, or one node of its cluster.
struct ServerInfo {
  int task = 0;
  std::string address;
  std::string state;  // "serving", "stopping" or "unreachable".
  std::string state_cause;
  // The rest is as it last answered.
  std::string version;
  std::string node_id;  // The ids of its jobs, tensors and leases start with this.
  std::string user;     // Who the caller is there,
  std::string role;     // and "none", "viewer", "user" or "admin".
  int jobs = 0;
  double queued_seconds = 0;
};

// A job that is waiting or running, or ended lately.
struct JobInfo {
  std::string id;
  std::string owner;
  std::string state;        // "waiting", "running", "done", "failed" or "cancelled".
  std::string state_cause;  // What it waits for, or why it failed.
  int priority = 0;
  int queue_position = 0;  // While it waits, from 1.
  std::vector<std::string> devices;
  int64_t nodes = 0;
  double fraction = 0;  // Of the predicted work, from 0 to 1.
  std::chrono::system_clock::time_point create_time;
  double wait_seconds = 0;
  double run_seconds = 0;
  double predicted_seconds = 0;
  std::string fallback_cause;  // Why its heavy work fell to the CPU. Empty if none did.
  bool detached = false;
  int attempts = 0;  // How often a detached job has been started.
  // When the server forgets a detached job that has ended. Empty until its result is fetched.
  std::optional<std::chrono::system_clock::time_point> expire_time;

  bool active() const { return state == "waiting" || state == "running"; }
};

struct JobsOptions {
  bool active_only = false;
  std::optional<size_t> limit = {};  // Only this many of the newest.
  // As in CallOptions.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

// One user's GPU time.
struct UserUsage {
  std::string user;
  double job_gpu_hours = 0;
  double leased_gpu_hours = 0;  // A share counts as its part of the GPU's memory.
  double unleased_gpu_hours = 0;
  // The leased hours with load and without. Both are empty if the load was never known.
  std::optional<double> used_gpu_hours = {};
  std::optional<double> idle_gpu_hours = {};
  double unmeasured_gpu_hours = 0;        // The other leased hours.
  std::optional<double> energy_kwh = {};  // Empty if the power was never known.
  double unmetered_gpu_hours = 0;         // The hours that `energy_kwh` leaves out.

  double total_gpu_hours() const { return job_gpu_hours + leased_gpu_hours + unleased_gpu_hours; }
};

// Usage is stored by the hour, so both times are rounded down to one.
struct UsageRange {
  std::optional<std::chrono::system_clock::time_point> start = {};
  std::optional<std::chrono::system_clock::time_point> end = {};
};

// A cause of idle GPUs, or of ill health.
struct Finding {
  std::string code;      // Stable, such as "driver_missing".
  std::string severity;  // "error" (the machine is unfit for GPU work), "warning" or "note".
  std::string device;    // Empty if it concerns no one device.
  std::string message;
  std::string fix;
};

}  // namespace gpuyard
