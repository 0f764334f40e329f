#pragma once

#include <functional>

#include "server/jobs/request.h"

namespace gpuyard::server {

// The disk that holds named tensors, as the scheduler sees it.
// Use it only from the executor's actions.
class TensorStorage {
 public:
  using OnLoaded = std::function<void(const absl::StatusOr<JobInput::Held>&)>;

  virtual ~TensorStorage() = default;

  // Whether it would take that many more bytes.
  virtual absl::Status CheckRoom(int64_t bytes) = 0;
  // Brings a stored tensor back into memory. `on_loaded` runs in a later action, and gets the
  // tensor's memory even if the tensor has been freed by then.
  virtual void Load(const Resident& tensor, OnLoaded on_loaded) = 0;
  // Called when a named tensor is freed or expires.
  virtual void Remove(const Resident& tensor) = 0;
};

}  // namespace gpuyard::server
