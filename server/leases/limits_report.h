// The limits that are in force, and what counts against them. leases.proto explains the fields.
#pragma once

#include "server/leases/lease_table.h"

namespace gpuyard::server {

struct LimitsReport {
  struct Entry {
    std::string name;
    std::optional<double> max_gpus;
    std::optional<Clock::duration> max_length;
    double held_gpus = 0;
    double recent_gpu_hours = 0;
    std::vector<std::string> members;
  };

  std::vector<Entry> users;  // The heaviest first.
  std::vector<Entry> groups;
};

LimitsReport ReportLimits(const LeaseEnv& env, const LeaseTable& leases, const LeaseCaller& caller);

}  // namespace gpuyard::server
