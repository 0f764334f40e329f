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

struct HardSigmoidOptions {
  double alpha = 0.2;
  double beta = 0.5;
};

struct SwishOptions {
  double alpha = 1;
};

struct SeluOptions {
  double alpha = 1.6732631921768188;
  double gamma = 1.0507010221481323;
};

struct ThresholdedReluOptions {
  double alpha = 1;
};

struct InstanceNormalizationOptions {
  double epsilon = 1e-05;
};

struct GroupNormalizationOptions {
  double epsilon = 1e-05;
};

struct RMSNormalizationOptions {
  double epsilon = 1e-05;
};

struct LpNormalizationOptions {
  int64_t p = 2;
};

struct LRNOptions {
  double alpha = 0.0001;
  double beta = 0.75;
  double bias = 1;
};

struct LpPoolOptions {
  int64_t p = 2;
  // Keeps a last window that reaches past the padding.
  bool ceil_mode = false;
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  // The padding before each spatial axis, and then that after each.
  std::vector<int64_t> pads = {};
  // It stands in place of pads.
  // "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
  std::string auto_pad = "NOTSET";
};

struct ConvTransposeOptions {
  int64_t group = 1;
  std::vector<int64_t> kernel_shape = {};
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  // The padding before each spatial axis, and then that after each.
  std::vector<int64_t> pads = {};
  std::vector<int64_t> output_padding = {};
  std::vector<int64_t> output_shape = {};
  // It stands in place of pads.
  // "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
  std::string auto_pad = "NOTSET";
};

struct ResizeOptions {
  NumberList roi = {};
  NumberList scales = {};
  IntegerList sizes = {};
  // "nearest" or "linear" or "cubic".
  std::string mode = "nearest";
  std::vector<int64_t> axes = {};
  // "half_pixel" or "half_pixel_symmetric" or "pytorch_half_pixel" or "align_corners" or
  // "asymmetric" or "tf_crop_and_resize" or "tf_half_pixel_for_nn".
  std::string coordinate_transformation_mode = "half_pixel";
  // "round_prefer_floor" or "round_prefer_ceil" or "floor" or "ceil".
  std::string nearest_mode = "round_prefer_floor";
  // "stretch" or "not_larger" or "not_smaller".
  std::string keep_aspect_ratio_policy = "stretch";
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coeff_a = -0.75;
  double extrapolation_value = 0;
};

struct GridSampleOptions {
  // "linear" or "nearest" or "cubic".
  std::string mode = "linear";
  // "zeros" or "border" or "reflection".
  std::string padding_mode = "zeros";
  bool align_corners = false;
};

struct CenterCropPadOptions {
  std::vector<int64_t> axes = {};
};

struct AttentionOptions {
  std::optional<Operand> attn_mask = {};
  std::optional<Operand> past_key = {};
  std::optional<Operand> past_value = {};
  std::optional<Operand> nonpad_kv_seqlen = {};
  bool is_causal = false;
  std::optional<double> scale = {};
  std::optional<int64_t> q_num_heads = {};
  std::optional<int64_t> kv_num_heads = {};
  double softcap = 0;
  int64_t qk_matmul_output_mode = 0;
  std::optional<int64_t> softmax_precision = {};
};

struct RotaryEmbeddingOptions {
  bool interleaved = false;
  int64_t rotary_embedding_dim = 0;
  std::optional<int64_t> num_heads = {};
};

struct RNNOptions {
  std::optional<Operand> bias = {};
  std::optional<Operand> sequence_lens = {};
  std::optional<Operand> initial_h = {};
  // "forward" or "reverse" or "bidirectional".
  std::string direction = "forward";
  std::optional<int64_t> hidden_size = {};
  int64_t layout = 0;
  std::optional<double> clip = {};
  // "Sigmoid" or "Tanh" or "Relu" or "Softsign" or "Softplus" or "Elu" or "LeakyRelu" or
  // "ThresholdedRelu" or "HardSigmoid" or "Affine" or "ScaledTanh".
  std::vector<std::string> activations = {};
  std::vector<double> activation_alpha = {};
  std::vector<double> activation_beta = {};
};

struct GRUOptions {
  std::optional<Operand> bias = {};
  std::optional<Operand> sequence_lens = {};
  std::optional<Operand> initial_h = {};
  // "forward" or "reverse" or "bidirectional".
  std::string direction = "forward";
  std::optional<int64_t> hidden_size = {};
  int64_t layout = 0;
  std::optional<double> clip = {};
  // "Sigmoid" or "Tanh" or "Relu" or "Softsign" or "Softplus" or "Elu" or "LeakyRelu" or
  // "ThresholdedRelu" or "HardSigmoid" or "Affine" or "ScaledTanh".
  std::vector<std::string> activations = {};
  std::vector<double> activation_alpha = {};
  std::vector<double> activation_beta = {};
  bool linear_before_reset = false;
};

struct LSTMOptions {
  std::optional<Operand> bias = {};
  std::optional<Operand> sequence_lens = {};
  std::optional<Operand> initial_h = {};
  std::optional<Operand> initial_c = {};
  std::optional<Operand> p = {};
  // "forward" or "reverse" or "bidirectional".
  std::string direction = "forward";
  std::optional<int64_t> hidden_size = {};
  int64_t layout = 0;
  std::optional<double> clip = {};
  // "Sigmoid" or "Tanh" or "Relu" or "Softsign" or "Softplus" or "Elu" or "LeakyRelu" or
  // "ThresholdedRelu" or "HardSigmoid" or "Affine" or "ScaledTanh".
  std::vector<std::string> activations = {};
  std::vector<double> activation_alpha = {};
  std::vector<double> activation_beta = {};
  bool input_forget = false;
};

struct NegativeLogLikelihoodLossOptions {
  // "mean" or "sum" or "none".
  std::string reduction = "mean";
  std::optional<int64_t> ignore_index = {};
};

struct SoftmaxCrossEntropyLossOptions {
  // "mean" or "sum" or "none".
  std::string reduction = "mean";
  std::optional<int64_t> ignore_index = {};
};

struct QuantizeLinearOptions {
  int64_t axis = 1;
  int64_t block_size = 0;
  std::optional<DType> output_dtype = {};
  std::optional<DType> precision = {};
};

struct DequantizeLinearOptions {
  int64_t axis = 1;
  int64_t block_size = 0;
  std::optional<DType> output_dtype = {};
};

}  // namespace gpuyard
