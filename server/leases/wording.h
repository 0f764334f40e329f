// Phrases and errors that leases and status reports share.
#pragma once

#include <absl/status/status.h>

#include <string>

#include "server/base/executor.h"
#include "server/leases/processes.h"
#include "server/leases/readings.h"

namespace gpuyard::server {

// Such as "1h30m".
std::string LengthText(Clock::duration length);

// Such as "2027-03-05 14:00 CET", in the server's time zone.
std::string WallTimeText(WallTime time);

// Such as "1 GPU" or "0.5 GPUs", from millionths.
std::string GpuCountText(int64_t gpus);

// Such as "python (pid 71)".
std::string SeenProcessText(const SeenProcess& process);

// Such as "python (pid 71, ann)".
std::string ProcessText(const GpuProcess& process);

absl::Status HolderGone(int32_t pid);
absl::Status NotStored(const absl::Status& cause);

}  // namespace gpuyard::server
