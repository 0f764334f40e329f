// Loads a version by calling it on zeros, which is how a replica comes to be.
#pragma once

#include "server/serving/model_loader.h"

namespace gpuyard::server {

// The type of a port's tensor when each size that it leaves open is `open_size`.
TensorType TypeWithSize(const OnnxPort& port, int64_t open_size);

struct WarmUpOptions {
  Caller caller;
  // By then it fails with what it is waiting for. Without one, it waits for half an hour.
  std::optional<Clock::time_point> deadline;
  std::function<void()>* cancel = nullptr;  // It gets a function that stops the warm-up.
};

// Fails if the version cannot be loaded, but not if it only refuses such inputs. `done` runs in a
// later action. Use it only from the executor's actions.
void WarmUp(ModelLoader& loader, const ServedRef& model, const WarmUpOptions& options, Done done);

}  // namespace gpuyard::server
