#pragma once

#include "server/models/layout.h"

namespace gpuyard::server {

// Joins the accounts of a job's parts into one, as if its layout's graph had run in one go. The
// plan in it is only for reading.
class JoinedPlan {
 public:
  JoinedPlan(const Layout& layout, const Machine& machine, bool trace);

  // `start_seconds` is from the job's arrival to the part's.
  void Add(const Layout::Part& part, const JobResult& result,
           std::span<const TensorType> output_types, double start_seconds);
  // The result has no outputs yet.
  JobResult Finish(std::vector<TensorType> output_types) &&;

 private:
  void AddReport(const Layout::Part& part, const Report& report);
  void AddStages(const Layout::Part& part, const JobResult& result, double start_seconds);
  void ExplainGroup(const PinnedGroup& group);

  const Layout& layout_;
  const Machine& machine_;
  const bool trace_;
  std::shared_ptr<Program> program_ = std::make_shared<Program>();
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
  JobResult result_;
};

}  // namespace gpuyard::server
