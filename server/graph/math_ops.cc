#include <absl/strings/str_cat.h>

#include <array>
#include <cmath>
#include <utility>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/graph/ops.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

absl::Status RequireFloat(DType dtype) {
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return absl::OkStatus();
  return InvalidArgument("DTYPE_MISMATCH",
                         absl::StrCat("it takes float32 or float64, not ", DTypeName(dtype)));
}

absl::StatusOr<DType> CommonFloatType(Operands operands) {
  for (const TensorType* operand : operands) {
    if (operand->dtype == operands[0]->dtype) continue;
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat("its inputs are ", TypeText(*operands[0]), " and ",
                                        TypeText(*operand), "; give them one dtype"));
  }
  RETURN_IF_ERROR(RequireFloat(operands[0]->dtype));
  return operands[0]->dtype;
}

// Applies `op` to one operand, or between each two from the left.
absl::StatusOr<Operation> Elementwise(ElementOp op, Operands operands) {
  Operation result;
  ASSIGN_OR_RETURN(result.type.dtype, CommonFloatType(operands));
  for (const TensorType* operand : operands) {
    ASSIGN_OR_RETURN(result.type.shape, BroadcastShapes(result.type.shape, operand->shape));
  }
  RETURN_IF_ERROR(ValidateType(result.type));
  ElementwiseKernel kernel{result.type.dtype, result.type.shape};
  for (const TensorType* operand : operands) {
    kernel.strides.push_back(BroadcastStrides(operand->shape, kernel.shape));
  }
  MergeDimensions(kernel.shape, kernel.strides);
  const auto count = static_cast<int32_t>(operands.size());
  kernel.program.push_back({op, 0, std::min(1, count - 1)});
  for (int32_t i = 2; i < count; ++i) kernel.program.push_back({op, count + i - 2, i});
  result.flops = static_cast<double>(ElementCount(kernel.shape) * std::ssize(kernel.program));
  result.kernel = std::move(kernel);
  return result;
}

template <ElementOp kOp>
absl::StatusOr<Specializer> ReadElementwise(AttributeReader& /*attributes*/) {
  return [](Operands operands) { return Elementwise(kOp, operands); };
}

absl::StatusOr<Specializer> ReadSum(AttributeReader& /*attributes*/) {
  return [](Operands operands) -> absl::StatusOr<Operation> {
    if (operands.size() > 1) return Elementwise(ElementOp::kAdd, operands);
    RETURN_IF_ERROR(RequireFloat(operands[0]->dtype));
    return Operation{*operands[0]};
  };
}

// The strides between an operand's matrices, in elements.
Strides BatchStrides(const Shape& operand, const Shape& batch, int64_t matrix_size) {
  const Shape own(operand.begin(), operand.end() - std::min<int64_t>(2, std::ssize(operand)));
  Strides strides = BroadcastStrides(own, batch);
  for (int64_t& stride : strides) stride *= matrix_size;
  return strides;
}

absl::StatusOr<Operation> MatMul(Operands operands) {
  const Shape& a = operands[0]->shape;
  const Shape& b = operands[1]->shape;
  Operation result;
  ASSIGN_OR_RETURN(result.type.dtype, CommonFloatType(operands));
  ASSIGN_OR_RETURN(result.type.shape, MatMulShape(a, b));
  RETURN_IF_ERROR(ValidateType(result.type));
  MatMulKernel kernel{.dtype = result.type.dtype,
                      .m = a.size() > 1 ? a[a.size() - 2] : 1,
                      .n = b.size() > 1 ? b.back() : 1,
                      .k = a.back(),
                      .batch = result.type.shape};
  kernel.batch.resize(kernel.batch.size() - (a.size() > 1 ? 1 : 0) - (b.size() > 1 ? 1 : 0));
  std::array strides = {BatchStrides(a, kernel.batch, kernel.m * kernel.k),
                        BatchStrides(b, kernel.batch, kernel.k * kernel.n)};
  MergeDimensions(kernel.batch, strides);
  // Many matrices times one are one tall product, which libraries run much faster.
  if (strides[1].back() == 0) kernel.m *= std::exchange(kernel.batch.back(), 1);
  MergeDimensions(kernel.batch, strides);
  kernel.a_strides = std::move(strides[0]);
  kernel.b_strides = std::move(strides[1]);
  result.flops =
      2 * static_cast<double>(ElementCount(result.type.shape)) * static_cast<double>(kernel.k);
  result.kernel = std::move(kernel);
  return result;
}

absl::StatusOr<Specializer> ReadMatMul(AttributeReader& /*attributes*/) { return MatMul; }

// Rounds the range to T. Rounding could carry a value up to `high`, which is excluded.
template <typename T>
absl::Status SetRange(double low, double high, RandomUniformKernel& kernel) {
  const auto from = static_cast<T>(low);
  const auto to = static_cast<T>(high);
  if (!std::isfinite(to - from) || from > to) {
    return InvalidArgument("INVALID_GRAPH",
                           absl::StrCat("it cannot draw ", DTypeName(DTypeOf<T>()),
                                        " from low = ", low, " up to high = ", high));
  }
  kernel.low = from;
  kernel.scale = to - from;
  kernel.highest = std::nextafter(to, from);
  return absl::OkStatus();
}

absl::StatusOr<Specializer> ReadRandomUniform(AttributeReader& attributes) {
  // What one element takes, in the time of a product's operations.
  constexpr double kFlopsPerElement = 60;
  TensorType type;
  ASSIGN_OR_RETURN(type.shape, attributes.ReadIntegers("shape"));
  ASSIGN_OR_RETURN(type.dtype, attributes.ReadDType("dtype", DType::kFloat32));
  RETURN_IF_ERROR(RequireFloat(type.dtype));
  RETURN_IF_ERROR(ValidateType(type));
  RandomUniformKernel kernel{type.dtype, ElementCount(type.shape)};
  ASSIGN_OR_RETURN(const double low, attributes.ReadNumber("low", 0));
  ASSIGN_OR_RETURN(const double high, attributes.ReadNumber("high", 1));
  RETURN_IF_ERROR(type.dtype == DType::kFloat32 ? SetRange<float>(low, high, kernel)
                                                : SetRange<double>(low, high, kernel));
  kernel.add_nonce = !attributes.Has("seed");
  ASSIGN_OR_RETURN(kernel.seed, attributes.ReadInteger("seed", 0));
  return [=](Operands) {
    return Operation{type, kernel, kFlopsPerElement * static_cast<double>(kernel.count)};
  };
}

constexpr auto kOps = std::to_array<OpDefinition>({
    {"Add", 2, ReadElementwise<ElementOp::kAdd>},
    {"Sub", 2, ReadElementwise<ElementOp::kSub>},
    {"Mul", 2, ReadElementwise<ElementOp::kMul>},
    {"Div", 2, ReadElementwise<ElementOp::kDiv>},
    {"Neg", 1, ReadElementwise<ElementOp::kNeg>},
    {"Sum", OpDefinition::kAnyNumber, ReadSum},
    {"MatMul", 2, ReadMatMul},
    {"RandomUniform", 0, ReadRandomUniform},
});

}  // namespace

std::span<const OpDefinition> MathOps() { return kOps; }

}  // namespace gpuyard::server
