// Decides whether a model runs whole or op by op, and what it takes to run it whole.
#pragma once

#include "server/models/model_store.h"
#include "server/placement/constraints.h"

namespace gpuyard::server {

// What a model's worker takes on a device before ONNX Runtime has allocated anything.
int64_t ModelWorkerOverhead(const DeviceModel& device);
// That, its weights, and a little to work in.
int64_t LeastBudget(const ModelContent& content, const DeviceModel& device);

// Nothing, if the model is free to go either way. `asked` is the node's attribute `run`.
absl::StatusOr<std::optional<ModelRun>> RequiredWay(const ModelContent& content,
                                                    std::string_view asked, bool repeats,
                                                    const Constraint& constraint,
                                                    const Machine& machine,
                                                    const ModelStore& store);
// The way that is likely to be faster. An input with no type has the sizes that the model states.
ModelRun PredictWay(const ModelContent& content, std::span<const std::optional<TensorType>> inputs,
                    const DeviceModel& device);
// The other way.
ModelRun WayAfterFailure(bool failed_whole);

// Frees the replicas that only a finished trial, or a way that `auto` has left, had a use for.
void DropUnusedWays(Model& model, const Machine& machine, Clock::time_point now);

}  // namespace gpuyard::server
