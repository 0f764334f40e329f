// Chooses a device for a call of a whole model, and writes that as a plan of one stage.
#pragma once

#include "server/jobs/workload.h"
#include "server/models/model_store.h"

namespace gpuyard::server {

struct WholePlan {
  struct Input {
    TensorType type;
    int32_t feed = kNone;  // If it is in memory already. Otherwise it is loaded to `address`.
    Address address;
  };

  // The plan's slot that stands for the worker's memory. It is empty if the worker is there.
  static constexpr int32_t kReservationSlot = 0;
  // Where the data decides a call's work, its time on the CPU shows whether it is heavy.
  static constexpr double kSlowCallSeconds = 0.05;

  PlannedJob planned;
  int32_t device = 0;
  bool pinned = false;
  int64_t budget = 0;       // The least that its worker must have.
  int64_t overhead = 0;     // The part of a budget that ONNX Runtime cannot allocate.
  int64_t most_budget = 0;  // That any of its devices could give.
  std::vector<Input> inputs;
  std::string signature;  // The inputs' types.
  std::string warning_if_slow;

  bool loads() const { return planned.plan->slots[kReservationSlot].bytes > 0; }
};

// The job's graph ends with the Model node, whose inputs are sources.
absl::StatusOr<WholePlan> PlanWholeCall(const Job& job, Model& model, const Machine& machine,
                                        const Workload& workload, ModelStore& store);

// As far as the model states them: a size that it leaves open is kUnknownSize.
std::vector<TensorType> DeclaredOutputs(const Graph& graph, const ModelContent& content,
                                        const WholePlan& plan);

}  // namespace gpuyard::server
