// The parts of a placement log that plans of graphs and of whole models have in common.
#pragma once

#include <string>
#include <string_view>

#include "server/placement/plan.h"

namespace gpuyard::server {

struct Reason {
  static Reason Pinned(std::string_view hint);
  static Reason Moved(std::string_view cause);
  static Reason NoGpu(std::string_view cause);
  static Reason WithConsumer(std::string_view consumer);
  static Reason OnlyCandidate();
  static Reason Unused();

  Report::Placement On(int32_t device) && { return {device, rule, std::move(text)}; }

  std::string_view rule;
  std::string text;
};

// Ends the reason of a node whose device others have. Empty if the device is free.
std::string SharingNote(const Machine& machine, int32_t device);

// Such as `node "y" (MatMul) and 3 more`.
std::string NodesText(const Graph& graph, int32_t first, int64_t count);

std::string MovedWarning(std::string_view nodes, const DeviceModel& device, std::string_view cause);
// `work` is such as "heavy work".
std::string CpuWarning(std::string_view work, std::string_view nodes, std::string_view cause);

}  // namespace gpuyard::server
