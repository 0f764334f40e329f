// Generated from the server's op table by `make generate`. Do not edit.
// clang-format off
//
// The settings of the ops. They have the names and defaults of ONNX's attributes, except that
// reductions drop their axes. An empty list stands for ONNX's default.
//
//   Node y = Conv(x, weights, bias, {.strides = {2, 2}, .pads = {1, 1, 1, 1}});
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/operand.h"

namespace gpuyard {

struct ShapeOptions {
  int64_t start = 0;
  std::optional<int64_t> end = {};
};

struct EyeLikeOptions {
  std::optional<DType> dtype = {};
  int64_t k = 0;
};

struct RandomUniformOptions {
  DType dtype = DType::kFloat32;
  double low = 0;
  double high = 1;
  std::optional<int64_t> seed = {};
};

struct RandomNormalOptions {
  DType dtype = DType::kFloat32;
  double mean = 0;
  double scale = 1;
  std::optional<int64_t> seed = {};
};

struct ModOptions {
  bool fmod = false;
};

struct IsInfOptions {
  bool detect_negative = true;
  bool detect_positive = true;
};

struct GeluOptions {
  // "none" or "tanh".
  std::string approximate = "none";
};

struct ReduceOptions {
  // Leaves the reduced axes in the result, with size 1.
  bool keep_dims = false;
  // The operand is cast to this, which the result then has. By default, as in NumPy, a sum or a
  // product of integers or bools is int64, their mean is float64, and all else keeps its dtype.
  std::optional<DType> dtype = {};
};

struct ArgReduceOptions {
  // Leaves the reduced axes in the result, with size 1.
  bool keep_dims = false;
  // Of equal elements, picks the last instead of the first.
  bool select_last_index = false;
};

struct LayerNormalizationOptions {
  int64_t axis = -1;
  double epsilon = 1e-05;
};

struct GemmOptions {
  double alpha = 1;
  double beta = 1;
  bool trans_a = false;
  bool trans_b = false;
};

struct ConvOptions {
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  // The padding before each spatial axis, and then that after each.
  std::vector<int64_t> pads = {};
  // It stands in place of pads.
  // "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
  std::string auto_pad = "NOTSET";
  int64_t group = 1;
};

struct PoolOptions {
  std::vector<int64_t> kernel_shape;
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  // The padding before each spatial axis, and then that after each.
  std::vector<int64_t> pads = {};
  // It stands in place of pads.
  // "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
  std::string auto_pad = "NOTSET";
  // Keeps a last window that reaches past the padding.
  bool ceil_mode = false;
  // For AveragePool.
  bool count_include_pad = false;
  // 1 counts the indices in column-major order.
  // For MaxPool.
  int64_t storage_order = 0;
};

struct ReshapeOptions {
  bool allow_zero = false;
};

struct SliceOptions {
  IntegerList starts;
  IntegerList ends;
  IntegerList axes = {};
  IntegerList steps = {};
};

struct PadOptions {
  // "constant" or "reflect" or "edge" or "wrap".
  std::string mode = "constant";
  std::optional<Operand> constant_value = {};
  IntegerList axes = {};
};

struct CeluOptions {
  double alpha = 1;
};

struct ShrinkOptions {
  double bias = 0;
  double lambd = 0.5;
};

struct GatherNDOptions {
  int64_t batch_dims = 0;
};

struct ScatterElementsOptions {
  // "none" or "add" or "mul" or "max" or "min".
  std::string reduction = "none";
};

struct ScatterNDOptions {
  // "none" or "add" or "mul" or "max" or "min".
  std::string reduction = "none";
};

struct TensorScatterOptions {
  int64_t axis = -2;
  // "linear" or "circular".
  std::string mode = "linear";
};

struct ReverseSequenceOptions {
  int64_t batch_axis = 1;
  int64_t time_axis = 0;
};

struct CumSumOptions {
  bool exclusive = false;
  bool reverse = false;
};

struct CumProdOptions {
  bool exclusive = false;
  bool reverse = false;
};

struct TopKOptions {
  bool largest = true;
  bool sorted = true;
};

struct SortOptions {
  bool descending = false;
};

struct ArgSortOptions {
  bool descending = false;
};

struct TriluOptions {
  bool upper = true;
};

struct DepthToSpaceOptions {
  // "DCR" or "CRD".
  std::string mode = "DCR";
};

}  // namespace gpuyard
