#pragma once

#include <array>
#include <string>
#include <vector>

#include "server/placement/plan.h"

namespace gpuyard::server {

inline constexpr std::array<std::string_view, kLaneCount> kLaneNames = {"compute", "upload",
                                                                        "download"};

// What all runs of a stage have in common.
struct StageSummary {
  std::string name;                // After the node that does the most work in it.
  std::vector<std::string> nodes;  // The first few, and then "..." if there are more.
  int64_t copied_bytes = 0;
  int64_t written_bytes = 0;
};

StageSummary SummarizeStage(const Program& program, const Stage& stage);

}  // namespace gpuyard::server
