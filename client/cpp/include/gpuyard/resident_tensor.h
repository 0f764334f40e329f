// A tensor that stays on the server between jobs, on the device that made it.
//
//   absl::StatusOr<ResidentTensor> weights = pool.Put(tensor, {.device = "/gpu:0"});
//   pool.Run(graph, {{"w", *weights}});
//
// Copies of a handle share the tensor. One without a name, made by Pool::Put or RunOptions::keep,
// is renewed in the background while a handle lives, and freed when the last goes. One with a name
// lasts for its lifetime. Handles from Pool::Tensors and Pool::GetTensor do not own their tensor.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "gpuyard/call_options.h"
#include "gpuyard/tensor.h"

namespace gpuyard {

namespace internal {
struct Access;
struct ResidentState;
}  // namespace internal

class ResidentTensor {
 public:
  const std::string& id() const;
  const std::string& name() const;
  const TensorType& type() const;
  const std::string& device() const;
  const std::string& owner() const;
  // As it stood when the handle was made. Renewal postpones it.
  std::chrono::system_clock::time_point expire_time() const;

  absl::StatusOr<Tensor> Download(const CallOptions& options = {}) const;
  // Frees it now, for every handle. It is safe to repeat.
  absl::Status Free(const CallOptions& options = {}) const;

 private:
  friend internal::Access;
  explicit ResidentTensor(std::shared_ptr<const internal::ResidentState> state)
      : state_(std::move(state)) {}
  std::shared_ptr<const internal::ResidentState> state_;
};

}  // namespace gpuyard
