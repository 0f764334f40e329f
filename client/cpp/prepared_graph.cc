// Prepares graphs, and prepares them again when the server has lost them.

#include "client/cpp/prepared_graph.h"

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/tensor_names.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace internal {

// A prepared graph on one server.
class Preparation {
 public:
  Preparation(Connection& connection, const GraphState& graph)
      : connection_(&connection), graph_(&graph) {}

  // Gives the server whatever it lacks of `stale`, unless another thread already has.
  // `lost_id` is a constant that is known to be lost, or is empty.
  absl::Status Install(const Call& call, const Installation* stale, std::string_view lost_id) {
    ASSIGN_OR_RETURN(const auto installing,
                     call.Lock(install_mutex_, "another thread to send the graph"));
    if (Current().get() != stale) return absl::OkStatus();

    auto fresh = std::make_shared<Installation>();
    v1::PrepareRequest request;
    *request.mutable_graph() = graph_->message;
    v1::PrepareResponse response;
    RETURN_IF_ERROR(connection_->Send(call, request, &response));
    fresh->prepared_id = response.prepared_id();
    for (size_t i = 0; i < graph_->constants.size(); ++i) {
      const ResidentTensor* old = stale != nullptr ? &stale->constants[i] : nullptr;
      const bool reusable = old != nullptr && old->id() != lost_id && IsResident(*old, call);
      ASSIGN_OR_RETURN(ResidentTensor tensor, reusable ? *old : Put(graph_->constants[i], call));
      fresh->constants.push_back(std::move(tensor));
    }
    const std::lock_guard lock(mutex_);
    installation_ = std::move(fresh);
    return absl::OkStatus();
  }

  // `perform` is RunJob or PlanJob.
  template <typename Outcome>
  absl::StatusOr<Outcome> Perform(absl::StatusOr<Outcome> (*perform)(Connection&, const Job&),
                                  const Inputs& inputs, const RunOptions& options,
                                  const Call& call) {
    if (Current() == nullptr) RETURN_IF_ERROR(graph_->Locate(Install(call, nullptr, "")));
    // A faulty GPU loses all its constants at once, but the server names one at a time.
    const size_t max_recoveries = 3 + graph_->constants.size();
    for (size_t recoveries = 0;; ++recoveries) {
      const std::shared_ptr<const Installation> installation = Current();
      absl::StatusOr<Outcome> outcome =
          perform(*connection_, {*graph_, installation.get(), inputs, options, call});
      if (outcome.ok() || recoveries == max_recoveries) return outcome;
      const std::string lost_id = LostConstant(outcome.status(), *installation);
      if (lost_id.empty() && ErrorReason(outcome.status()) != "GRAPH_NOT_PREPARED") return outcome;
      RETURN_IF_ERROR(graph_->Locate(Install(call, installation.get(), lost_id)));
    }
  }

 private:
  // Empty if the error is about anything else, such as a resident input of the caller's.
  static std::string LostConstant(const absl::Status& error, const Installation& installation) {
    const std::string reason = ErrorReason(error);
    if (reason != "TENSOR_NOT_FOUND" && reason != "TENSOR_LOST") return "";
    const std::string id = ErrorField(error, "tensor");
    const auto& constants = installation.constants;
    return std::ranges::find(constants, id, &ResidentTensor::id) == constants.end() ? "" : id;
  }

  std::shared_ptr<const Installation> Current() {
    const std::lock_guard lock(mutex_);
    return installation_;
  }

  bool IsResident(const ResidentTensor& tensor, const Call& call) {
    v1::GetTensorRequest request;
    request.set_id(tensor.id());
    v1::GetTensorResponse response;
    return connection_->Send(call, request, &response).ok();
  }

  // Softly, since whether a bad pin is an error is for each job's options to say.
  absl::StatusOr<ResidentTensor> Put(const FedConstant& constant, const Call& call) {
    const RunOptions options{
        .default_device = constant.device, .soft_placement = true, .keep = {{constant.node}}};
    ASSIGN_OR_RETURN(const Result result, PutTensor(*connection_, constant.value, options, call));
    return result.kept.begin()->second;
  }

  Connection* const connection_;
  const GraphState* const graph_;
  std::timed_mutex install_mutex_;
  std::mutex mutex_;  // Guards `installation_`, and is never held during a call.
  std::shared_ptr<const Installation> installation_;
};

// Each node of a cluster gets the graph with its first job there.
class PreparedState {
 public:
  PreparedState(std::shared_ptr<Nodes> nodes, std::shared_ptr<const GraphState> graph)
      : nodes_(std::move(nodes)), graph_(std::move(graph)) {
    for (int32_t task = 0; std::cmp_less(task, nodes_->size()); ++task) {
      preparations_.emplace_back(nodes_->at(task), *graph_);
    }
  }

  Nodes& nodes() const { return *nodes_; }
  Preparation& On(const Connection& node) { return preparations_[node.task().value_or(0)]; }

  template <typename Outcome>
  absl::StatusOr<Outcome> Perform(absl::StatusOr<Outcome> (*perform)(Connection&, const Job&),
                                  const Inputs& inputs, const RunOptions& options,
                                  const Call& whole) {
    return nodes_->Perform<Outcome>(*graph_, inputs, options, whole,
                                    [&](Connection& node, const Call& call) {
                                      return On(node).Perform(perform, inputs, options, call);
                                    });
  }

 private:
  const std::shared_ptr<Nodes> nodes_;
  const std::shared_ptr<const GraphState> graph_;
  std::deque<Preparation> preparations_;
};

absl::StatusOr<PreparedGraph> PrepareGraph(const std::shared_ptr<Nodes>& nodes, const Call& call,
                                           const Graph& graph) {
  const std::shared_ptr<const GraphState>& built = Access::State(graph);
  RETURN_IF_ERROR(CheckGraph(*built));
  auto state = std::make_shared<PreparedState>(nodes, built);
  ASSIGN_OR_RETURN(const Task task, nodes->TaskOfJob(call, *built, {}, {}));
  const auto install = [&](Connection& node, const Call& part) {
    return state->On(node).Install(part, nullptr, "");
  };
  RETURN_IF_ERROR(built->Locate(nodes->OnOne(call, task, install)));
  return Access::Wrap<PreparedGraph>(std::move(state));
}

}  // namespace internal

absl::StatusOr<Result> PreparedGraph::Run(const Inputs& inputs, const RunOptions& options) const {
  const internal::Call whole(options.timeout, options.stop);
  return internal::TensorNames(state_->nodes(), whole).Claim(options.keep, [&] {
    return state_->Perform(internal::RunJob, inputs, options, whole);
  });
}

absl::StatusOr<Plan> PreparedGraph::Plan(const Inputs& inputs, const RunOptions& options) const {
  return state_->Perform(internal::PlanJob, inputs, options,
                         internal::Call(options.timeout, options.stop));
}

}  // namespace gpuyard
