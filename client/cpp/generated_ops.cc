// Generated from the server's op table by `make generate`. Do not edit.
// clang-format off
#include "gpuyard/generated_ops.h"

#include "client/cpp/op_rules.h"

namespace gpuyard {
namespace {

using namespace internal;

constexpr Takes kTakesAny = TakesOf({
    DType::kFloat32,
    DType::kFloat64,
    DType::kFloat16,
    DType::kBFloat16,
    DType::kInt32,
    DType::kInt64,
    DType::kUInt8,
    DType::kInt8,
    DType::kBool,
    DType::kInt16,
    DType::kUInt16,
    DType::kUInt32,
    DType::kUInt64});
constexpr Takes kTakesFloats = TakesOf({
    DType::kFloat32,
    DType::kFloat64,
    DType::kFloat16,
    DType::kBFloat16});
constexpr Takes kTakesInt32Int64 = TakesOf({DType::kInt32, DType::kInt64});
constexpr Takes kTakesNumbers = TakesOf({
    DType::kFloat32,
    DType::kFloat64,
    DType::kFloat16,
    DType::kBFloat16,
    DType::kInt32,
    DType::kInt64,
    DType::kUInt8,
    DType::kInt8,
    DType::kInt16,
    DType::kUInt16,
    DType::kUInt32,
    DType::kUInt64});
constexpr Takes kTakesBool = TakesOf({DType::kBool});
constexpr Takes kTakesFloatsUint8Int8 = TakesOf({
    DType::kFloat32,
    DType::kFloat64,
    DType::kFloat16,
    DType::kBFloat16,
    DType::kUInt8,
    DType::kInt8});
constexpr Takes kTakesIntegers = TakesOf({
    DType::kInt32,
    DType::kInt64,
    DType::kUInt8,
    DType::kInt8,
    DType::kInt16,
    DType::kUInt16,
    DType::kUInt32,
    DType::kUInt64});

}  // namespace

Node ShapeOf(const Operand& x, const ShapeOptions& options, std::string name) {
  OpCall call{"Shape", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back("the x", x, kTakesAny);
  call.Set("start", options.start);
  call.Set("end", options.end);
  return Apply(call, rules::ShapeRule, {"int64"});
}

Node Size(const Operand& x, std::string name) {
  OpCall call{"Size", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back("the x", x, kTakesAny);
  return Apply(call, rules::UnknownRule, {"int64"});
}

Node EyeLike(const Operand& x, const EyeLikeOptions& options, std::string name) {
  OpCall call{"EyeLike", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back("the x", x, kTakesAny);
  call.Set("dtype", options.dtype);
  call.Set("k", options.k);
  return Apply(call, rules::MatrixRule, {"dtype|#0"});
}

Node RandomUniform(
    const IntegerList& shape,
    const RandomUniformOptions& options,
    std::string name,
    std::source_location where) {
  OpCall call{"RandomUniform", kTakesFloats, {}, std::move(name), where};
  call.arguments.emplace_back("shape", Required(shape));
  call.Set("dtype", options.dtype);
  call.Set("low", options.low);
  call.Set("high", options.high);
  call.Set("seed", options.seed);
  return Apply(call, rules::SizesRule, {"dtype"});
}

Node RandomNormal(
    const IntegerList& shape,
    const RandomNormalOptions& options,
    std::string name,
    std::source_location where) {
  OpCall call{"RandomNormal", kTakesFloats, {}, std::move(name), where};
  call.arguments.emplace_back("shape", Required(shape));
  call.Set("dtype", options.dtype);
  call.Set("mean", options.mean);
  call.Set("scale", options.scale);
  call.Set("seed", options.seed);
  return Apply(call, rules::SizesRule, {"dtype"});
}

Node Add(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Add", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Sub(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Sub", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Mul(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Mul", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Div(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Div", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Less(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Less", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {"bool"});
}

Node LessOrEqual(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"LessOrEqual", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {"bool"});
}

Node Greater(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Greater", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {"bool"});
}

Node GreaterOrEqual(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"GreaterOrEqual", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {"bool"});
}

Node Equal(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Equal", kTakesAny, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {"bool"});
}

Node Mod(const Operand& a, const Operand& b, const ModOptions& options, std::string name) {
  OpCall call{"Mod", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  call.Set("fmod", options.fmod);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Pow(const Operand& base, const Operand& exponent, std::string name) {
  OpCall call{"Pow", kTakesNumbers, {}, std::move(name), base.where};
  call.arguments.emplace_back(base);
  call.AddLoose("the exponent", exponent);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Sum(const Operands& operands, std::string name, std::source_location where) {
  OpCall call{"Sum", kTakesNumbers, {}, std::move(name), where};
  call.AddAll(operands);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Min(const Operands& operands, std::string name, std::source_location where) {
  OpCall call{"Min", kTakesNumbers, {}, std::move(name), where};
  call.AddAll(operands);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Max(const Operands& operands, std::string name, std::source_location where) {
  OpCall call{"Max", kTakesNumbers, {}, std::move(name), where};
  call.AddAll(operands);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Mean(const Operands& operands, std::string name, std::source_location where) {
  OpCall call{"Mean", kTakesFloats, {}, std::move(name), where};
  call.AddAll(operands);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Clip(
    const Operand& x,
    const std::optional<Operand>& min,
    const std::optional<Operand>& max,
    std::string name) {
  OpCall call{"Clip", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(min);
  call.arguments.emplace_back(max);
  return Apply(call, rules::ClipRule, {""});
}

Node Neg(const Operand& x, std::string name) {
  OpCall call{"Neg", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Abs(const Operand& x, std::string name) {
  OpCall call{"Abs", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Sign(const Operand& x, std::string name) {
  OpCall call{"Sign", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Relu(const Operand& x, std::string name) {
  OpCall call{"Relu", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Sqrt(const Operand& x, std::string name) {
  OpCall call{"Sqrt", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Reciprocal(const Operand& x, std::string name) {
  OpCall call{"Reciprocal", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Exp(const Operand& x, std::string name) {
  OpCall call{"Exp", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Log(const Operand& x, std::string name) {
  OpCall call{"Log", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Sin(const Operand& x, std::string name) {
  OpCall call{"Sin", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Cos(const Operand& x, std::string name) {
  OpCall call{"Cos", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Tanh(const Operand& x, std::string name) {
  OpCall call{"Tanh", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Erf(const Operand& x, std::string name) {
  OpCall call{"Erf", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Floor(const Operand& x, std::string name) {
  OpCall call{"Floor", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Ceil(const Operand& x, std::string name) {
  OpCall call{"Ceil", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Round(const Operand& x, std::string name) {
  OpCall call{"Round", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Sigmoid(const Operand& x, std::string name) {
  OpCall call{"Sigmoid", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Softplus(const Operand& x, std::string name) {
  OpCall call{"Softplus", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node IsNaN(const Operand& x, std::string name) {
  OpCall call{"IsNaN", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {"bool"});
}

Node IsInf(const Operand& x, const IsInfOptions& options, std::string name) {
  OpCall call{"IsInf", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("detect_negative", options.detect_negative);
  call.Set("detect_positive", options.detect_positive);
  return Apply(call, rules::SameRule, {"bool"});
}

Node LeakyRelu(const Operand& x, double alpha, std::string name) {
  OpCall call{"LeakyRelu", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", alpha);
  return Apply(call, rules::SameRule, {""});
}

Node Elu(const Operand& x, double alpha, std::string name) {
  OpCall call{"Elu", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", alpha);
  return Apply(call, rules::SameRule, {""});
}

Node Gelu(const Operand& x, const GeluOptions& options, std::string name) {
  OpCall call{"Gelu", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("approximate", options.approximate, {"none", "tanh"});
  return Apply(call, rules::SameRule, {""});
}

Node And(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"And", kTakesBool, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Or(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Or", kTakesBool, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Xor(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Xor", kTakesBool, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Not(const Operand& x, std::string name) {
  OpCall call{"Not", kTakesBool, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Where(const Operand& condition, const Operand& a, const Operand& b, std::string name) {
  OpCall call{"Where", kTakesAny, {}, std::move(name), condition.where};
  call.arguments.emplace_back("the condition", condition, kTakesBool);
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Cast(const Operand& x, DType dtype, std::string name) {
  OpCall call{"Cast", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("to", dtype);
  return Apply(call, rules::SameRule, {"to"});
}

Node CastLike(const Operand& x, const Operand& like, std::string name) {
  OpCall call{"CastLike", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the like", like, kTakesAny);
  return Apply(call, rules::SameRule, {"#1"});
}

Node ReduceSum(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceSum", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceMean(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceMean", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceProd(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceProd", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceMax(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceMax", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceMin(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceMin", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ArgMax(const Operand& x, int64_t axis, const ArgReduceOptions& options, std::string name) {
  OpCall call{"ArgMax", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  call.Set("keepdims", options.keep_dims);
  call.Set("select_last_index", options.select_last_index);
  return Apply(call, rules::PositionRule, {"int64"});
}

Node ArgMin(const Operand& x, int64_t axis, const ArgReduceOptions& options, std::string name) {
  OpCall call{"ArgMin", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  call.Set("keepdims", options.keep_dims);
  call.Set("select_last_index", options.select_last_index);
  return Apply(call, rules::PositionRule, {"int64"});
}

Node Softmax(const Operand& x, int64_t axis, std::string name) {
  OpCall call{"Softmax", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  return Apply(call, rules::SameRule, {""});
}

Node LogSoftmax(const Operand& x, int64_t axis, std::string name) {
  OpCall call{"LogSoftmax", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  return Apply(call, rules::SameRule, {""});
}

Node LayerNormalization(
    const Operand& x,
    const Operand& scale,
    const std::optional<Operand>& bias,
    const LayerNormalizationOptions& options,
    std::string name) {
  OpCall call{"LayerNormalization", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(scale);
  call.arguments.emplace_back(bias);
  call.Set("axis", options.axis);
  call.Set("epsilon", options.epsilon);
  return Apply(call, rules::LayerNormalizationRule, {"", "float32", "float32"});
}

Node BatchNormalization(
    const Operand& x,
    const Operand& scale,
    const Operand& bias,
    const Operand& mean,
    const Operand& variance,
    double epsilon,
    std::string name) {
  OpCall call{"BatchNormalization", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the scale", scale, kTakesFloats);
  call.arguments.emplace_back("the bias", bias, kTakesFloats);
  call.arguments.emplace_back("the mean", mean, kTakesFloats);
  call.arguments.emplace_back("the variance", variance, kTakesFloats);
  call.Set("epsilon", epsilon);
  return Apply(call, rules::BatchNormalizationRule, {""});
}

Node MatMul(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"MatMul", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::MatMulRule, {""});
}

Node Gemm(
    const Operand& a,
    const Operand& b,
    const std::optional<Operand>& c,
    const GemmOptions& options,
    std::string name) {
  OpCall call{"Gemm", kTakesNumbers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  call.arguments.emplace_back(c);
  call.Set("alpha", options.alpha);
  call.Set("beta", options.beta);
  call.Set("transA", options.trans_a);
  call.Set("transB", options.trans_b);
  return Apply(call, rules::GemmRule, {""});
}

Node Conv(
    const Operand& x,
    const Operand& weights,
    const std::optional<Operand>& bias,
    const ConvOptions& options,
    std::string name) {
  OpCall call{"Conv", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(weights);
  call.arguments.emplace_back(bias);
  call.Set("group", options.group);
  call.Set("strides", options.strides);
  call.Set("dilations", options.dilations);
  call.Set("pads", options.pads);
  call.Set("auto_pad", options.auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return Apply(call, rules::ConvRule, {""});
}

Node MaxPool(const Operand& x, const PoolOptions& options, std::string name) {
  OpCall call{"MaxPool", kTakesFloatsUint8Int8, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("kernel_shape", options.kernel_shape);
  call.Set("ceil_mode", options.ceil_mode);
  call.Set("storage_order", options.storage_order);
  call.Set("strides", options.strides);
  call.Set("dilations", options.dilations);
  call.Set("pads", options.pads);
  call.Set("auto_pad", options.auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return Apply(call, rules::PoolRule, {"", "int64"});
}

Node AveragePool(const Operand& x, const PoolOptions& options, std::string name) {
  OpCall call{"AveragePool", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("kernel_shape", options.kernel_shape);
  call.Set("ceil_mode", options.ceil_mode);
  call.Set("count_include_pad", options.count_include_pad);
  call.Set("strides", options.strides);
  call.Set("dilations", options.dilations);
  call.Set("pads", options.pads);
  call.Set("auto_pad", options.auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return Apply(call, rules::PoolRule, {""});
}

Node GlobalMaxPool(const Operand& x, std::string name) {
  OpCall call{"GlobalMaxPool", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::GlobalPoolRule, {""});
}

Node GlobalAveragePool(const Operand& x, std::string name) {
  OpCall call{"GlobalAveragePool", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::GlobalPoolRule, {""});
}

Node Identity(const Operand& x, std::string name) {
  OpCall call{"Identity", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Reshape(
    const Operand& x,
    const IntegerList& shape,
    const ReshapeOptions& options,
    std::string name) {
  OpCall call{"Reshape", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("shape", Required(shape));
  call.Set("allowzero", options.allow_zero);
  return Apply(call, rules::ReshapeRule, {""});
}

Node Flatten(const Operand& x, int64_t axis, std::string name) {
  OpCall call{"Flatten", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  return Apply(call, rules::FlattenRule, {""});
}

Node Squeeze(const Operand& x, const IntegerList& axes, std::string name) {
  OpCall call{"Squeeze", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  return Apply(call, rules::SqueezeRule, {""});
}

Node Unsqueeze(const Operand& x, const IntegerList& axes, std::string name) {
  OpCall call{"Unsqueeze", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", Required(axes));
  return Apply(call, rules::UnsqueezeRule, {""});
}

Node Transpose(const Operand& x, const std::vector<int64_t>& perm, std::string name) {
  OpCall call{"Transpose", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("perm", perm);
  return Apply(call, rules::TransposeRule, {""});
}

Node Expand(const Operand& x, const IntegerList& shape, std::string name) {
  OpCall call{"Expand", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("shape", Required(shape));
  return Apply(call, rules::ExpandRule, {""});
}

Node Slice(const Operand& x, const SliceOptions& options, std::string name) {
  OpCall call{"Slice", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("starts", Required(options.starts));
  call.arguments.emplace_back("ends", Required(options.ends));
  call.arguments.emplace_back("axes", options.axes);
  call.arguments.emplace_back("steps", options.steps);
  return Apply(call, rules::SliceRule, {""});
}

Node Concat(const Operands& tensors, int64_t axis, std::string name, std::source_location where) {
  OpCall call{"Concat", kTakesAny, {}, std::move(name), where};
  call.AddAll(tensors);
  call.Set("axis", axis);
  return Apply(call, rules::ConcatRule, {""});
}

Node Gather(const Operand& x, const Operand& indices, int64_t axis, std::string name) {
  OpCall call{"Gather", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the indices", indices, kTakesInt32Int64);
  call.Set("axis", axis);
  return Apply(call, rules::GatherRule, {""});
}

Node Pad(const Operand& x, const IntegerList& pads, const PadOptions& options, std::string name) {
  OpCall call{"Pad", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("pads", Required(pads));
  call.arguments.emplace_back(options.constant_value);
  call.arguments.emplace_back("axes", options.axes);
  call.Set("mode", options.mode, {"constant", "reflect", "edge", "wrap"});
  return Apply(call, rules::PadRule, {""});
}

Node Tan(const Operand& x, std::string name) {
  OpCall call{"Tan", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Asin(const Operand& x, std::string name) {
  OpCall call{"Asin", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Acos(const Operand& x, std::string name) {
  OpCall call{"Acos", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Atan(const Operand& x, std::string name) {
  OpCall call{"Atan", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Sinh(const Operand& x, std::string name) {
  OpCall call{"Sinh", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Cosh(const Operand& x, std::string name) {
  OpCall call{"Cosh", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Asinh(const Operand& x, std::string name) {
  OpCall call{"Asinh", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Acosh(const Operand& x, std::string name) {
  OpCall call{"Acosh", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Atanh(const Operand& x, std::string name) {
  OpCall call{"Atanh", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Log1p(const Operand& x, std::string name) {
  OpCall call{"Log1p", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Expm1(const Operand& x, std::string name) {
  OpCall call{"Expm1", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Atan2(const Operand& x, const Operand& y, std::string name) {
  OpCall call{"Atan2", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(y);
  return Apply(call, rules::BroadcastRule, {""});
}

Node Celu(const Operand& x, const CeluOptions& options, std::string name) {
  OpCall call{"Celu", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", options.alpha);
  return Apply(call, rules::SameRule, {""});
}

Node Shrink(const Operand& x, const ShrinkOptions& options, std::string name) {
  OpCall call{"Shrink", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("bias", options.bias);
  call.Set("lambd", options.lambd);
  return Apply(call, rules::SameRule, {""});
}

Node ReduceLogSumExp(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceLogSumExp", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node BitwiseAnd(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"BitwiseAnd", kTakesIntegers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node BitwiseOr(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"BitwiseOr", kTakesIntegers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node BitwiseXor(const Operand& a, const Operand& b, std::string name) {
  OpCall call{"BitwiseXor", kTakesIntegers, {}, std::move(name), a.where};
  call.arguments.emplace_back(a);
  call.arguments.emplace_back(b);
  return Apply(call, rules::BroadcastRule, {""});
}

Node BitwiseNot(const Operand& x, std::string name) {
  OpCall call{"BitwiseNot", kTakesIntegers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node BitShift(const Operand& x, const Operand& y, const std::string& direction, std::string name) {
  OpCall call{"BitShift", kTakesIntegers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(y);
  call.Set("direction", direction, {"LEFT", "RIGHT"});
  return Apply(call, rules::BroadcastRule, {""});
}

Node BitCast(const Operand& x, DType to, std::string name) {
  OpCall call{"BitCast", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("to", to);
  return Apply(call, rules::SameRule, {"to"});
}

Node GatherElements(const Operand& x, const Operand& indices, int64_t axis, std::string name) {
  OpCall call{"GatherElements", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the indices", indices, kTakesInt32Int64);
  call.Set("axis", axis);
  return Apply(call, rules::UnknownRule, {""});
}

Node GatherND(
    const Operand& x,
    const Operand& indices,
    const GatherNDOptions& options,
    std::string name) {
  OpCall call{"GatherND", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the indices", indices, kTakesInt32Int64);
  call.Set("batch_dims", options.batch_dims);
  return Apply(call, rules::UnknownRule, {""});
}

Node ScatterElements(
    const Operand& x,
    const Operand& indices,
    const Operand& updates,
    int64_t axis,
    const ScatterElementsOptions& options,
    std::string name) {
  OpCall call{"ScatterElements", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the indices", indices, kTakesInt32Int64);
  call.arguments.emplace_back(updates);
  call.Set("axis", axis);
  call.Set("reduction", options.reduction, {"none", "add", "mul", "max", "min"});
  return Apply(call, rules::SameRule, {""});
}

Node ScatterND(
    const Operand& x,
    const Operand& indices,
    const Operand& updates,
    const ScatterNDOptions& options,
    std::string name) {
  OpCall call{"ScatterND", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the indices", indices, kTakesInt32Int64);
  call.arguments.emplace_back(updates);
  call.Set("reduction", options.reduction, {"none", "add", "mul", "max", "min"});
  return Apply(call, rules::SameRule, {""});
}

Node TensorScatter(
    const Operand& x,
    const Operand& update,
    const std::optional<Operand>& write_indices,
    const TensorScatterOptions& options,
    std::string name) {
  OpCall call{"TensorScatter", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(update);
  call.arguments.emplace_back("the write_indices", write_indices, kTakesInt32Int64);
  call.Set("axis", options.axis);
  call.Set("mode", options.mode, {"linear", "circular"});
  return Apply(call, rules::SameRule, {""});
}

Node ReverseSequence(
    const Operand& x,
    const Operand& sequence_lens,
    const ReverseSequenceOptions& options,
    std::string name) {
  OpCall call{"ReverseSequence", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the sequence_lens", sequence_lens, kTakesInt32Int64);
  call.Set("batch_axis", options.batch_axis);
  call.Set("time_axis", options.time_axis);
  return Apply(call, rules::SameRule, {""});
}

Node OneHot(
    const Operand& x,
    const Operand& depth,
    const Operand& values,
    int64_t axis,
    std::string name) {
  OpCall call{"OneHot", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back("the x", x, kTakesNumbers);
  call.AddSetting("depth", depth, kTakesNumbers);
  call.arguments.emplace_back(values);
  call.Set("axis", axis);
  return Apply(call, rules::UnknownRule, {""});
}

Node CumSum(const Operand& x, const Operand& axis, const CumSumOptions& options, std::string name) {
  OpCall call{"CumSum", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.AddSetting("axis", axis, kTakesInt32Int64);
  call.Set("exclusive", options.exclusive);
  call.Set("reverse", options.reverse);
  return Apply(call, rules::SameRule, {""});
}

Node CumProd(
    const Operand& x,
    const Operand& axis,
    const CumProdOptions& options,
    std::string name) {
  OpCall call{"CumProd", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.AddSetting("axis", axis, kTakesInt32Int64);
  call.Set("exclusive", options.exclusive);
  call.Set("reverse", options.reverse);
  return Apply(call, rules::SameRule, {""});
}

Node TopK(
    const Operand& x,
    const Operand& k,
    int64_t axis,
    const TopKOptions& options,
    std::string name) {
  OpCall call{"TopK", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.AddSetting("k", k, kTakesInt32Int64);
  call.Set("axis", axis);
  call.Set("largest", options.largest);
  call.Set("sorted", options.sorted);
  return Apply(call, rules::UnknownRule, {"", "int64"});
}

Node Sort(const Operand& x, int64_t axis, const SortOptions& options, std::string name) {
  OpCall call{"Sort", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  call.Set("descending", options.descending);
  return Apply(call, rules::SameRule, {""});
}

Node ArgSort(const Operand& x, int64_t axis, const ArgSortOptions& options, std::string name) {
  OpCall call{"ArgSort", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  call.Set("descending", options.descending);
  return Apply(call, rules::SameRule, {"int64"});
}

Node Hardmax(const Operand& x, int64_t axis, std::string name) {
  OpCall call{"Hardmax", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  return Apply(call, rules::SameRule, {""});
}

Node Tile(const Operand& x, const IntegerList& repeats, std::string name) {
  OpCall call{"Tile", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("repeats", Required(repeats));
  return Apply(call, rules::UnknownRule, {""});
}

Node Trilu(
    const Operand& x,
    const std::optional<Operand>& k,
    const TriluOptions& options,
    std::string name) {
  OpCall call{"Trilu", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the k", k, kTakesInt32Int64);
  call.Set("upper", options.upper);
  return Apply(call, rules::SameRule, {""});
}

Node DepthToSpace(
    const Operand& x,
    int64_t blocksize,
    const DepthToSpaceOptions& options,
    std::string name) {
  OpCall call{"DepthToSpace", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("blocksize", blocksize);
  call.Set("mode", options.mode, {"DCR", "CRD"});
  return Apply(call, rules::UnknownRule, {""});
}

Node SpaceToDepth(const Operand& x, int64_t blocksize, std::string name) {
  OpCall call{"SpaceToDepth", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("blocksize", blocksize);
  return Apply(call, rules::UnknownRule, {""});
}

Node HardSigmoid(const Operand& x, const HardSigmoidOptions& options, std::string name) {
  OpCall call{"HardSigmoid", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", options.alpha);
  call.Set("beta", options.beta);
  return Apply(call, rules::SameRule, {""});
}

Node HardSwish(const Operand& x, std::string name) {
  OpCall call{"HardSwish", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Mish(const Operand& x, std::string name) {
  OpCall call{"Mish", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Softsign(const Operand& x, std::string name) {
  OpCall call{"Softsign", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  return Apply(call, rules::SameRule, {""});
}

Node Swish(const Operand& x, const SwishOptions& options, std::string name) {
  OpCall call{"Swish", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", options.alpha);
  return Apply(call, rules::SameRule, {""});
}

Node Selu(const Operand& x, const SeluOptions& options, std::string name) {
  OpCall call{"Selu", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", options.alpha);
  call.Set("gamma", options.gamma);
  return Apply(call, rules::SameRule, {""});
}

Node ThresholdedRelu(const Operand& x, const ThresholdedReluOptions& options, std::string name) {
  OpCall call{"ThresholdedRelu", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("alpha", options.alpha);
  return Apply(call, rules::SameRule, {""});
}

Node PRelu(const Operand& x, const Operand& slope, std::string name) {
  OpCall call{"PRelu", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(slope);
  return Apply(call, rules::BroadcastRule, {""});
}

Node ReduceL1(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceL1", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceL2(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceL2", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceSumSquare(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceSumSquare", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node ReduceLogSum(
    const Operand& x,
    const IntegerList& axes,
    const ReduceOptions& options,
    std::string name) {
  OpCall call{"ReduceLogSum", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("axes", axes);
  call.Set("keepdims", options.keep_dims);
  return ApplyReduction(std::move(call), options.dtype);
}

Node InstanceNormalization(
    const Operand& x,
    const Operand& scale,
    const Operand& bias,
    const InstanceNormalizationOptions& options,
    std::string name) {
  OpCall call{"InstanceNormalization", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(scale);
  call.arguments.emplace_back(bias);
  call.Set("epsilon", options.epsilon);
  return Apply(call, rules::SameRule, {""});
}

Node GroupNormalization(
    const Operand& x,
    const Operand& scale,
    const Operand& bias,
    int64_t num_groups,
    const GroupNormalizationOptions& options,
    std::string name) {
  OpCall call{"GroupNormalization", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(scale);
  call.arguments.emplace_back(bias);
  call.Set("num_groups", num_groups);
  call.Set("epsilon", options.epsilon);
  return Apply(call, rules::SameRule, {""});
}

Node RMSNormalization(
    const Operand& x,
    const Operand& scale,
    int64_t axis,
    const RMSNormalizationOptions& options,
    std::string name) {
  OpCall call{"RMSNormalization", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the scale", scale, kTakesFloats);
  call.Set("axis", axis);
  call.Set("epsilon", options.epsilon);
  return Apply(call, rules::SameRule, {"#1"});
}

Node LpNormalization(
    const Operand& x,
    int64_t axis,
    const LpNormalizationOptions& options,
    std::string name) {
  OpCall call{"LpNormalization", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("axis", axis);
  call.Set("p", options.p);
  return Apply(call, rules::SameRule, {""});
}

Node LRN(const Operand& x, int64_t size, const LRNOptions& options, std::string name) {
  OpCall call{"LRN", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("size", size);
  call.Set("alpha", options.alpha);
  call.Set("beta", options.beta);
  call.Set("bias", options.bias);
  return Apply(call, rules::SameRule, {""});
}

Node LpPool(
    const Operand& x,
    const std::vector<int64_t>& kernel_shape,
    const LpPoolOptions& options,
    std::string name) {
  OpCall call{"LpPool", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.Set("kernel_shape", kernel_shape);
  call.Set("p", options.p);
  call.Set("ceil_mode", options.ceil_mode);
  call.Set("strides", options.strides);
  call.Set("dilations", options.dilations);
  call.Set("pads", options.pads);
  call.Set("auto_pad", options.auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return Apply(call, rules::PoolRule, {""});
}

Node ConvTranspose(
    const Operand& x,
    const Operand& weights,
    const std::optional<Operand>& bias,
    const ConvTransposeOptions& options,
    std::string name) {
  OpCall call{"ConvTranspose", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(weights);
  call.arguments.emplace_back(bias);
  call.Set("group", options.group);
  call.Set("kernel_shape", options.kernel_shape);
  call.Set("strides", options.strides);
  call.Set("dilations", options.dilations);
  call.Set("pads", options.pads);
  call.Set("output_padding", options.output_padding);
  call.Set("output_shape", options.output_shape);
  call.Set("auto_pad", options.auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  return Apply(call, rules::UnknownRule, {""});
}

Node Resize(const Operand& x, const ResizeOptions& options, std::string name) {
  OpCall call{"Resize", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.AddSetting("roi", options.roi, kTakesFloats);
  call.AddSetting("scales", options.scales, kTakesFloats);
  call.arguments.emplace_back("sizes", options.sizes);
  call.Set("mode", options.mode, {"nearest", "linear", "cubic"});
  call.Set("axes", options.axes);
  call.Set("coordinate_transformation_mode", options.coordinate_transformation_mode, {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"});
  call.Set("nearest_mode", options.nearest_mode, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  call.Set("keep_aspect_ratio_policy", options.keep_aspect_ratio_policy, {"stretch", "not_larger", "not_smaller"});
  call.Set("antialias", options.antialias);
  call.Set("exclude_outside", options.exclude_outside);
  call.Set("cubic_coeff_a", options.cubic_coeff_a);
  call.Set("extrapolation_value", options.extrapolation_value);
  return Apply(call, rules::UnknownRule, {""});
}

Node GridSample(
    const Operand& x,
    const Operand& grid,
    const GridSampleOptions& options,
    std::string name) {
  OpCall call{"GridSample", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the grid", grid, kTakesFloats);
  call.Set("mode", options.mode, {"linear", "nearest", "cubic"});
  call.Set("padding_mode", options.padding_mode, {"zeros", "border", "reflection"});
  call.Set("align_corners", options.align_corners);
  return Apply(call, rules::UnknownRule, {""});
}

Node CenterCropPad(
    const Operand& x,
    const IntegerList& shape,
    const CenterCropPadOptions& options,
    std::string name) {
  OpCall call{"CenterCropPad", kTakesAny, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("shape", Required(shape));
  call.Set("axes", options.axes);
  return Apply(call, rules::UnknownRule, {""});
}

Node Attention(
    const Operand& q,
    const Operand& k,
    const Operand& v,
    const AttentionOptions& options,
    std::string name) {
  OpCall call{"Attention", kTakesFloats, {}, std::move(name), q.where};
  call.arguments.emplace_back(q);
  call.arguments.emplace_back(k);
  call.arguments.emplace_back(v);
  call.arguments.emplace_back("the attn_mask", options.attn_mask, kTakesAny);
  call.arguments.emplace_back(options.past_key);
  call.arguments.emplace_back(options.past_value);
  call.arguments.emplace_back("the nonpad_kv_seqlen", options.nonpad_kv_seqlen, kTakesInt32Int64);
  call.Set("is_causal", options.is_causal);
  call.Set("scale", options.scale);
  call.Set("q_num_heads", options.q_num_heads);
  call.Set("kv_num_heads", options.kv_num_heads);
  call.Set("softcap", options.softcap);
  call.Set("qk_matmul_output_mode", options.qk_matmul_output_mode);
  call.Set("softmax_precision", options.softmax_precision);
  return Apply(call, rules::UnknownRule, {"", "", "", ""});
}

Node RotaryEmbedding(
    const Operand& x,
    const Operand& cos_cache,
    const Operand& sin_cache,
    const std::optional<Operand>& position_ids,
    const RotaryEmbeddingOptions& options,
    std::string name) {
  OpCall call{"RotaryEmbedding", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(cos_cache);
  call.arguments.emplace_back(sin_cache);
  call.arguments.emplace_back("the position_ids", position_ids, kTakesInt32Int64);
  call.Set("interleaved", options.interleaved);
  call.Set("rotary_embedding_dim", options.rotary_embedding_dim);
  call.Set("num_heads", options.num_heads);
  return Apply(call, rules::SameRule, {""});
}

Node RNN(
    const Operand& x,
    const Operand& weights,
    const Operand& r,
    const RNNOptions& options,
    std::string name) {
  OpCall call{"RNN", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(weights);
  call.arguments.emplace_back(r);
  call.arguments.emplace_back(options.bias);
  call.arguments.emplace_back("the sequence_lens", options.sequence_lens, kTakesInt32Int64);
  call.arguments.emplace_back(options.initial_h);
  call.Set("direction", options.direction, {"forward", "reverse", "bidirectional"});
  call.Set("hidden_size", options.hidden_size);
  call.Set("layout", options.layout);
  call.Set("clip", options.clip);
  call.Set("activations", options.activations, {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"});
  call.Set("activation_alpha", options.activation_alpha);
  call.Set("activation_beta", options.activation_beta);
  return Apply(call, rules::UnknownRule, {"", ""});
}

Node GRU(
    const Operand& x,
    const Operand& weights,
    const Operand& r,
    const GRUOptions& options,
    std::string name) {
  OpCall call{"GRU", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(weights);
  call.arguments.emplace_back(r);
  call.arguments.emplace_back(options.bias);
  call.arguments.emplace_back("the sequence_lens", options.sequence_lens, kTakesInt32Int64);
  call.arguments.emplace_back(options.initial_h);
  call.Set("direction", options.direction, {"forward", "reverse", "bidirectional"});
  call.Set("hidden_size", options.hidden_size);
  call.Set("layout", options.layout);
  call.Set("clip", options.clip);
  call.Set("activations", options.activations, {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"});
  call.Set("activation_alpha", options.activation_alpha);
  call.Set("activation_beta", options.activation_beta);
  call.Set("linear_before_reset", options.linear_before_reset);
  return Apply(call, rules::UnknownRule, {"", ""});
}

Node LSTM(
    const Operand& x,
    const Operand& weights,
    const Operand& r,
    const LSTMOptions& options,
    std::string name) {
  OpCall call{"LSTM", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back(weights);
  call.arguments.emplace_back(r);
  call.arguments.emplace_back(options.bias);
  call.arguments.emplace_back("the sequence_lens", options.sequence_lens, kTakesInt32Int64);
  call.arguments.emplace_back(options.initial_h);
  call.arguments.emplace_back(options.initial_c);
  call.arguments.emplace_back(options.p);
  call.Set("direction", options.direction, {"forward", "reverse", "bidirectional"});
  call.Set("hidden_size", options.hidden_size);
  call.Set("layout", options.layout);
  call.Set("clip", options.clip);
  call.Set("activations", options.activations, {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"});
  call.Set("activation_alpha", options.activation_alpha);
  call.Set("activation_beta", options.activation_beta);
  call.Set("input_forget", options.input_forget);
  return Apply(call, rules::UnknownRule, {"", "", ""});
}

Node NegativeLogLikelihoodLoss(
    const Operand& x,
    const Operand& labels,
    const std::optional<Operand>& weights,
    const NegativeLogLikelihoodLossOptions& options,
    std::string name) {
  OpCall call{"NegativeLogLikelihoodLoss", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the labels", labels, kTakesInt32Int64);
  call.arguments.emplace_back(weights);
  call.Set("reduction", options.reduction, {"mean", "sum", "none"});
  call.Set("ignore_index", options.ignore_index);
  return Apply(call, rules::UnknownRule, {""});
}

Node SoftmaxCrossEntropyLoss(
    const Operand& x,
    const Operand& labels,
    const std::optional<Operand>& weights,
    const SoftmaxCrossEntropyLossOptions& options,
    std::string name) {
  OpCall call{"SoftmaxCrossEntropyLoss", kTakesFloats, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the labels", labels, kTakesInt32Int64);
  call.arguments.emplace_back(weights);
  call.Set("reduction", options.reduction, {"mean", "sum", "none"});
  call.Set("ignore_index", options.ignore_index);
  return Apply(call, rules::UnknownRule, {"", ""});
}

Node QuantizeLinear(
    const Operand& x,
    const Operand& scale,
    const std::optional<Operand>& zero_point,
    const QuantizeLinearOptions& options,
    std::string name) {
  OpCall call{"QuantizeLinear", kTakesNumbers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the scale", scale, kTakesFloats);
  call.arguments.emplace_back("the zero_point", zero_point, kTakesIntegers);
  call.Set("axis", options.axis);
  call.Set("block_size", options.block_size);
  call.Set("output_dtype", options.output_dtype);
  call.Set("precision", options.precision);
  return Apply(call, rules::SameRule, {"#2|output_dtype|uint8"});
}

Node DequantizeLinear(
    const Operand& x,
    const Operand& scale,
    const std::optional<Operand>& zero_point,
    const DequantizeLinearOptions& options,
    std::string name) {
  OpCall call{"DequantizeLinear", kTakesIntegers, {}, std::move(name), x.where};
  call.arguments.emplace_back(x);
  call.arguments.emplace_back("the scale", scale, kTakesFloats);
  call.arguments.emplace_back(zero_point);
  call.Set("axis", options.axis);
  call.Set("block_size", options.block_size);
  call.Set("output_dtype", options.output_dtype);
  return Apply(call, rules::SameRule, {"output_dtype|#1"});
}

}  // namespace gpuyard
