// The commands that users have queued with `gpuyard queue add`. docs/commands.md gives the rules.
//
//   absl::StatusOr<std::vector<CommandInfo>> failed = pool.Commands({.states = {"failed"}});
//
// The server never has a command's text or its log, so neither is here.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "gpuyard/lease.h"

namespace gpuyard {

struct CommandInfo {
  using Time = std::chrono::system_clock::time_point;

  int64_t id = 0;
  // "waiting", "running", "succeeded", "failed", "cancelled", "stopped", "interrupted" or
  // "skipped".
  std::string state;
  std::string state_cause;  // What it waits for, or why it ended as it did.
  std::string owner;
  std::string name;
  GpuWish wish;
  int priority = 0;
  std::optional<Seconds> time_limit;
  std::vector<int64_t> after;
  Time create_time;
  std::optional<Time> start_time;
  std::optional<Time> end_time;
  std::optional<Time> expected_start_time;
  std::optional<int> exit_status;
  std::vector<std::string> gpus;  // Such as "/device:GPU:1".
  std::string lease_id;
  std::optional<int64_t> peak_memory_bytes;
  std::optional<double> mean_utilization_percent;
  int64_t retry_of = 0;  // 0 means none, here and in the next.
  int64_t retried_as = 0;
};

struct CommandsOptions {
  std::string owner = {};                // Empty lists everybody's.
  std::vector<std::string> states = {};  // Empty lists all.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

}  // namespace gpuyard
