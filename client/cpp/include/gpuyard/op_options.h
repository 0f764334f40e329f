// The settings of the ops in ops.h. They have the names and defaults of ONNX's attributes, except
// that reductions drop their axes.
//
//   Node y = Conv(x, weights, bias, {.strides = {2, 2}, .pads = {1, 1, 1, 1}});
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/operand.h"

namespace gpuyard {

struct RandomUniformOptions {
  DType dtype = DType::kFloat32;
  double low = 0;
  double high = 1;
  // With a seed, every job and every device gives the same values.
  std::optional<int64_t> seed = {};
};

struct RandomNormalOptions {
  DType dtype = DType::kFloat32;
  double mean = 0;
  double scale = 1;  // The standard deviation.
  std::optional<int64_t> seed = {};
};

struct EyeLikeOptions {
  std::optional<DType> dtype = {};  // By default the operand's.
  int64_t k = 0;                    // How far the ones lie above the main diagonal.
};

struct ModOptions {
  bool fmod = false;  // Give the dividend's sign, as C++ does, instead of the divisor's.
};

struct IsInfOptions {
  bool detect_negative = true;
  bool detect_positive = true;
};

struct GeluOptions {
  std::string approximate = "none";  // Or "tanh".
};

struct ReduceOptions {
  bool keep_dims = false;  // Leave the reduced axes in the result, with size 1.
  // The operand is cast to this, which the result then has. By default, as in NumPy, a sum or a
  // product of integers or bools is int64, their mean is float64, and all else keeps its dtype.
  std::optional<DType> dtype = {};
};

struct ArgReduceOptions {
  bool keep_dims = false;
  bool select_last_index = false;  // Of equal elements.
};

struct LayerNormalizationOptions {
  int64_t axis = -1;  // The first of those to normalize over.
  double epsilon = 1e-5;
};

struct GemmOptions {
  double alpha = 1;
  double beta = 1;
  bool trans_a = false;
  bool trans_b = false;
};

// Each list has an entry for each spatial axis, or is empty for no stride, dilation or padding.
struct ConvOptions {
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  std::vector<int64_t> pads = {};   // First those before each axis, then those after.
  std::string auto_pad = "NOTSET";  // Or, in place of pads, "VALID", "SAME_UPPER" or "SAME_LOWER".
  int64_t group = 1;
};

struct PoolOptions {
  std::vector<int64_t> kernel_shape;
  // As in ConvOptions.
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  std::vector<int64_t> pads = {};
  std::string auto_pad = "NOTSET";
  bool ceil_mode = false;          // Keep a last window that reaches past the padding.
  bool count_include_pad = false;  // For AveragePool.
  int64_t storage_order = 0;       // For MaxPool: 1 counts its indices in column-major order.
};

struct ReshapeOptions {
  bool allow_zero = false;  // A size of 0 means 0.
};

// Give either the parts' sizes or their number, with which the last may be smaller.
struct SplitOptions {
  int64_t axis = 0;
  IntegerList split = {};
  std::optional<int64_t> num_outputs = {};
};

// One entry for each axis that is cut. Negative bounds count from the end, and all are clamped.
struct SliceOptions {
  IntegerList starts;
  IntegerList ends;
  IntegerList axes = {};  // By default the leading ones.
  IntegerList steps = {};
};

struct PadOptions {
  std::string mode = "constant";  // Or "reflect", "edge" or "wrap".
  std::optional<Operand> constant_value = {};
  IntegerList axes = {};  // By default all.
};

// The axes from `start` up to `end`. Negative ones count from the end.
struct ShapeOptions {
  int64_t start = 0;
  std::optional<int64_t> end = {};
};

}  // namespace gpuyard
