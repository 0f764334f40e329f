#pragma once

#include <string>

#include "server/jobs/request.h"

namespace gpuyard::server {

struct JobTrace {
  std::string json;     // In the Trace Event format.
  std::string warning;  // Says how many stages it lacks, if any.
};

// A timeline of the job's first stages: as many as were recorded, and fit in about `budget` bytes.
JobTrace TraceJob(const JobResult& result, const Machine& machine, std::string_view job_name,
                  int64_t budget);

}  // namespace gpuyard::server
