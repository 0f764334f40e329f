// The inside of a job, as GetJobReport gives it. Any thread may call these.
#pragma once

#include "gpuyard/v1/history.pb.h"
#include "server/jobs/request.h"

namespace gpuyard::server {

// What one job adds to its plan.
struct JobMeasurements {
  double predicted_seconds = 0;
  int64_t iterations = 1;
  std::vector<double> kernel_seconds;  // On each device.
  std::vector<JobResult::Span> spans;
  std::vector<std::string> warnings;
};

// The part that all jobs of the plan have in common.
v1::JobReport ReportPlan(const std::shared_ptr<const Plan>& plan, const Machine& machine);

void AddMeasurements(const JobMeasurements& job, const Machine& machine, v1::JobReport& message);

}  // namespace gpuyard::server
