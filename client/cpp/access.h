#pragma once

#include <utility>

namespace gpuyard::internal {

// The library's way into the public handles, each of which wraps one shared `state_`.
struct Access {
  template <typename Handle, typename State>
  static Handle Wrap(State state) {
    return Handle(std::move(state));
  }

  template <typename Handle>
  static const auto& State(const Handle& handle) {
    return handle.state_;
  }
};

}  // namespace gpuyard::internal
