#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/graph.h"

namespace gpuyard::internal {

// Reaches jobs that outlive a call: it submits detached ones, and finds any job by its id. Devices
// have their full names.
class JobClient {
 public:
  explicit JobClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<v1::Job> Submit(const Call& call, const Graph& graph, const Inputs& inputs,
                                 const RunOptions& options) const;
  // Newest first.
  absl::StatusOr<std::vector<v1::Job>> List(const Call& call, const JobsOptions& options) const;
  absl::StatusOr<v1::Job> Get(const Call& call, std::string_view id) const;
  // `report` is as for RunClient.
  absl::StatusOr<Result> GetResult(const Call& call, std::string_view id,
                                   const ResultOptions& options,
                                   v1::Report* report = nullptr) const;
  absl::Status Cancel(const Call& call, std::string_view id) const;
  absl::Status Delete(const Call& call, std::string_view id) const;

 private:
  // Gives the node that answered.
  template <typename Request, typename Response>
  absl::StatusOr<Connection*> Send(const Call& call, std::string_view id, Response* response) const;

  Nodes& nodes_;
};

}  // namespace gpuyard::internal
