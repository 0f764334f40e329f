#include "client/cpp/run_client.h"

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/tensor_names.h"

namespace gpuyard::internal {

absl::StatusOr<Result> RunClient::Run(const Call& call, const Graph& graph, const Inputs& inputs,
                                      const RunOptions& options, v1::Report* report) const {
  const GraphState& built = *Access::State(graph);
  const auto run = [&](Connection& node, const Call& part) {
    return RunJob(node, {built, nullptr, inputs, options, part, report});
  };
  return TensorNames(nodes_, call).Claim(options.keep, [&] {
    return nodes_.Perform<Result>(built, inputs, options, call, run);
  });
}

absl::StatusOr<Plan> RunClient::Plan(const Call& call, const Graph& graph, const Inputs& inputs,
                                     const RunOptions& options, v1::Report* report) const {
  const GraphState& built = *Access::State(graph);
  const auto plan = [&](Connection& node, const Call& part) {
    return PlanJob(node, {built, nullptr, inputs, options, part, report});
  };
  return nodes_.Perform<gpuyard::Plan>(built, inputs, options, call, plan);
}

}  // namespace gpuyard::internal
