// ONNX's rules for convolutions and pools, shared by the server and the C++ client. An input may
// have unknown sizes, which give unknown ones.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/shape_rules.h"

namespace gpuyard {

// A node's attributes of these names.
struct WindowSettings {
  std::string auto_pad = "NOTSET";
  std::optional<Integers> kernel_shape;
  std::optional<Integers> strides;
  std::optional<Integers> dilations;
  std::optional<Integers> pads;
  bool ceil_mode = false;
};

// How a window slides along one axis. Tap t of output o is at o * stride + t * dilation - pad_begin
// of the input. In a pool, the last window may reach past the padding.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  bool operator==(const WindowAxis&) const = default;
};

struct Sweep {
  Shape result;
  std::vector<WindowAxis> axes;  // One to three.
};

absl::StatusOr<Sweep> PoolSweep(const Shape& input, const WindowSettings& settings);
absl::StatusOr<Sweep> ConvSweep(const Shape& input, const Shape& weights, int64_t groups,
                                const WindowSettings& settings);

}  // namespace gpuyard
