#pragma once

#include <concepts>
#include <memory>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// A kernel that never changes, and that its copies share. A large graph has few different ones, and
// each is then stored, sent and compiled once.
class SharedKernel {
 public:
  SharedKernel() = default;
  template <std::convertible_to<Kernel> Kind>
  // NOLINTNEXTLINE(google-explicit-constructor): it stands wherever a kernel would.
  SharedKernel(Kind kernel) : kernel_(std::make_shared<const Kernel>(std::move(kernel))) {}

  // A task that is not a kernel has none.
  const Kernel& operator*() const { return *kernel_; }
  const Kernel* get() const { return kernel_.get(); }

  // Null if it is of another kind, or if there is none.
  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(kernel_.get());
  }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace gpuyard::server
