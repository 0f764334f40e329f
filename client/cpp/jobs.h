// Writes the requests that run and plan graphs, and reads their answers.
#pragma once

#include "client/cpp/connection.h"
#include "client/cpp/graph_state.h"
#include "gpuyard/job.h"

namespace gpuyard::internal {

// What a server holds of a prepared graph.
struct Installation {
  std::string prepared_id;
  std::vector<ResidentTensor> constants;  // One for each of the graph's fed constants.
};

struct Job {
  const GraphState& graph;
  const Installation* installation;  // If null, the graph and its constants are sent.
  const Inputs& inputs;
  const RunOptions& options;  // Its timeout and stop token are read from `call` instead.
  const Call& call;
  v1::Report* report = nullptr;  // If it is set, it gets the report as the server sent it.
};

absl::StatusOr<Result> RunJob(Connection& connection, const Job& job);
absl::StatusOr<Plan> PlanJob(Connection& connection, const Job& job);
absl::StatusOr<v1::Job> SubmitJob(Connection& connection, const Job& job);
absl::StatusOr<Result> FetchResult(Connection& connection, std::string_view id,
                                   const ResultOptions& options, const Call& call,
                                   v1::Report* report);

// Jobs of one Input node, which show no warnings. For an upload, `options.keep` has one entry,
// which names that node, and the result has one kept tensor.
absl::StatusOr<Result> PutTensor(Connection& connection, const Tensor& tensor,
                                 const RunOptions& options, const Call& call);
absl::StatusOr<Tensor> DownloadTensor(Connection& connection, const ResidentTensor& tensor,
                                      const Call& call);

// Fails if the graph was built wrongly, or does not fit in a message.
absl::Status CheckGraph(const GraphState& graph);

}  // namespace gpuyard::internal
