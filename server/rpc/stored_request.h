// The fingerprints of detached jobs' requests.
#pragma once

#include <filesystem>

#include "gpuyard/v1/jobs.pb.h"
#include "server/detached/stored_job.h"
#include "server/jobs/fingerprint.h"

namespace gpuyard::server {

Computation ComputationOf(const v1::RunRequest& message, const JobRequest& request);

// Release 0.1.0 stored no fingerprints. This makes them for its jobs that have yet to end, whose
// requests are still in `folder`. It blocks.
void AddMissingFingerprints(std::span<StoredJob> jobs, const std::filesystem::path& folder);

}  // namespace gpuyard::server
