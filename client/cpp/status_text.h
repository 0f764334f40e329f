// Wording that the tables and `gpuyard top` share.
#pragma once

#include <string>

#include "gpuyard/status.h"

namespace gpuyard::internal {

// "GPU:1" for "/device:GPU:1".
std::string ShortName(std::string_view device);
// Such as "GPU:0,1 CPU:0".
std::string ShortNames(const std::vector<std::string>& devices);

// Such as "running 40%" or "waiting #2".
std::string JobStateText(const JobInfo& job);
// What it waits for, why it failed or why it fell to the CPU. Often empty.
std::string JobRemark(const JobInfo& job);

}  // namespace gpuyard::internal
