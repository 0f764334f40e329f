// Says what a call of a whole model will make and take, without running it.
#pragma once

#include "server/graph/round.h"
#include "server/models/model.h"

namespace gpuyard::server {

// Whether an input may be a trip count, a flag or a shape.
bool MayDecideWork(const TensorType& type);

// Refuses inputs that the model does not take. Any thread may call it.
absl::StatusOr<Forecast> ForecastCall(const ModelContent& content,
                                      std::span<const CallInput> inputs);

}  // namespace gpuyard::server
