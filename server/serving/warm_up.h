// Loads a version by calling it on zeros, which is how a replica comes to be.
#pragma once

#include "server/serving/model_loader.h"

namespace gpuyard::server {

// The type of a port's tensor when each size that it leaves open is `open_size`.
TensorType TypeWithSize(const OnnxPort& port, int64_t open_size);

// Whether a call may have failed only because its inputs were made up.
bool BlamesInputs(const absl::Status& status);

// Fails if the version cannot be loaded, but not if it only refuses such inputs. `done` runs in a
// later action. `cancel` gets a function that stops it. Use both only from the executor's actions.
void WarmUp(ModelLoader& loader, const ServedRef& model, const Caller& caller, Done done,
            std::function<void()>* cancel = nullptr);

}  // namespace gpuyard::server
