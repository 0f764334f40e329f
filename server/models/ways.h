// Decides whether a model runs whole or op by op, and what it takes to run it whole.
#pragma once

#include "server/models/model_store.h"
#include "server/placement/constraints.h"

namespace gpuyard::server {

// What a model's worker takes on a device before ONNX Runtime has allocated anything.
int64_t ModelWorkerOverhead(const DeviceModel& device);
// That, its weights, and a little to work in.
int64_t LeastBudget(const ModelContent& content, const DeviceModel& device);

// `asked` is the node's attribute `run`.
absl::StatusOr<ModelRun> ChooseWay(const ModelContent& content, std::string_view asked,
                                   bool repeats, const Constraint& constraint,
                                   const Machine& machine, const ModelStore& store);

}  // namespace gpuyard::server
