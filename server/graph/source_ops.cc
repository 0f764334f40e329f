// The ops that read no tensor's elements.

#include <absl/numeric/int128.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/graph/call.h"
#include "server/graph/op_families.h"
#include "server/graph/random.h"

namespace gpuyard::server {
namespace {

constexpr std::array<std::string_view, 3> kRangeSettings = {"start", "limit", "delta"};

absl::StatusOr<Value> ShapeOp(Call& call) {
  const Shape& shape = call[0].shape();
  const auto bound = [&](int64_t axis) {
    const int64_t rank = std::ssize(shape);
    return shape.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto first = bound(call.Integer("start"));
  const Shape sizes(first,
                    call.Has("end") ? std::max(first, bound(call.Integer("end"))) : shape.end());
  const Tensor value = Tensor::Of<int64_t>({std::ssize(sizes)}, sizes);
  return Make(call.store(), Expression::Source{.value = value}, value.type());
}

absl::StatusOr<Value> SizeOp(Call& call) {
  return Literal(call.store(), DType::kInt64, {call[0].count()});
}

absl::StatusOr<Number> NumberIn(const Call& call, std::string_view attribute, DType dtype) {
  ASSIGN_OR_RETURN(const Tensor value, call.Elements(attribute, dtype));
  if (ElementCount(value.shape()) == 1) return ElementAt(value.bytes().data(), dtype, 0);
  return Invalid(attribute, " must be one number");
}

absl::StatusOr<TensorType> TypeOfResult(const Call& call) {
  TensorType type{call.Type("dtype")};
  ASSIGN_OR_RETURN(type.shape, call.Setting(0));
  RETURN_IF_ERROR(ValidateType(type));
  return type;
}

absl::StatusOr<Value> ConstantOfShape(Call& call) {
  ASSIGN_OR_RETURN(const TensorType type, TypeOfResult(call));
  ASSIGN_OR_RETURN(const Number value, NumberIn(call, "value", type.dtype));
  return Broadcast(Literal(call.store(), type.dtype, value), type.shape);
}

absl::StatusOr<Value> EyeLike(Call& call) {
  if (call[0].rank() != 2) {
    return WrongShape("it takes a matrix, not ", ShapeText(call[0].shape()));
  }
  const Shape& shape = call[0].shape();
  const Value rows = Reshape(Positions(call.store(), shape[0]), {shape[0], 1});
  const Value diagonals = Positions(call.store(), shape[1]) - rows;
  return Cast(Equal(diagonals, Literal(call.store(), DType::kInt64, {call.Integer("k")})),
              call.Has("dtype") ? call.Type("dtype") : call[0].dtype());
}

DType RangeDType(const Call& call) {
  if (call.Has("dtype")) return call.Type("dtype");
  for (const Value input : call.inputs()) {
    if (input.present()) return input.dtype();
  }
  const auto whole = [&](std::string_view name) {
    return std::floor(call.Real(name)) == call.Real(name);
  };
  return std::ranges::all_of(kRangeSettings, whole) ? DType::kInt64 : DType::kFloat32;
}

// In `wide`, which is int64 or float64.
absl::StatusOr<Number> RangeSetting(const Call& call, size_t index, DType wide) {
  if (!call[index].present()) return NumberIn(call, kRangeSettings[index], wide);
  ASSIGN_OR_RETURN(const std::vector<Number> elements, call.Fold(index));
  if (elements.size() == 1) return Convert(elements[0], call[index].dtype(), wide);
  return WrongShape(kRangeSettings[index], " must be one number");
}

absl::StatusOr<Value> RangeOp(Call& call) {
  const DType dtype = RangeDType(call);
  if (dtype == DType::kBool) return InvalidArgument("DTYPE_MISMATCH", "it makes numbers, not bool");
  const DType wide = IsFloating(dtype) ? DType::kFloat64 : DType::kInt64;
  ASSIGN_OR_RETURN(const Number start, RangeSetting(call, 0, wide));
  ASSIGN_OR_RETURN(const Number limit, RangeSetting(call, 1, wide));
  ASSIGN_OR_RETURN(const Number delta, RangeSetting(call, 2, wide));
  // ONNX subtracts its inputs in their own dtype, which decides the count at a boundary.
  double distance = limit.real - start.real;
  if (dtype == DType::kFloat32 && call[0].present() && call[1].present()) {
    distance = static_cast<float>(distance);
  }
  const double steps = std::ceil(distance / delta.real);
  if (IsFloating(dtype) ? !std::isfinite(steps) : delta.integer == 0) {
    return Invalid("its settings must be finite, and delta not 0");
  }
  constexpr int64_t kTooMany = int64_t{1} << 62;
  const absl::int128 span = absl::int128(limit.integer) - start.integer + delta.integer;
  const absl::int128 count = IsFloating(dtype)
                                 ? absl::int128(std::clamp<double>(steps, 0, kTooMany))
                                 : (span - (delta.integer > 0 ? 1 : -1)) / delta.integer;
  const auto size = static_cast<int64_t>(std::clamp<absl::int128>(count, 0, kTooMany));
  Value range = Cast(Positions(call.store(), size), wide);
  if (delta != Convert({1}, DType::kInt64, wide))
    range = range * Literal(call.store(), wide, delta);
  if (start != Number()) range = range + Literal(call.store(), wide, start);
  return Cast(range, dtype);
}

absl::StatusOr<Draw> DrawOf(const Call& call) {
  ASSIGN_OR_RETURN(const TensorType type, TypeOfResult(call));
  if (!IsFloating(type.dtype)) {
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat("it makes floats, not ", DTypeName(type.dtype)));
  }
  return Draw{call.store(), type,
              call.Has("seed") ? std::optional(call.Integer("seed")) : std::nullopt};
}

absl::StatusOr<Value> RandomUniform(Call& call) {
  ASSIGN_OR_RETURN(const Draw draw, DrawOf(call));
  return Uniform(draw, call.Real("low"), call.Real("high"));
}

absl::StatusOr<Value> RandomNormal(Call& call) {
  ASSIGN_OR_RETURN(const Draw draw, DrawOf(call));
  return Normal(draw, call.Real("mean"), call.Real("scale"));
}

}  // namespace

std::vector<OpDefinition> SourceOps() {
  using Kind = AttributeSpec::Kind;
  const AttributeSpec dtype = DTypeAttribute("dtype", DType::kFloat32);
  const AttributeSpec seed = IntegerAttribute("seed");
  const std::vector shape = {Setting("shape")};
  return {
      Described({"Input",
                 {},
                 kAnyDType,
                 nullptr,
                 {Required(DTypeAttribute("dtype")), {"shape", Kind::kPartialShape}}},
                {"A tensor that each job supplies."}),
      Described({"Constant",
                 {},
                 kAnyDType,
                 nullptr,
                 {dtype, {"value", Kind::kElements}, ListAttribute("shape")}},
                {"A fixed value, which is copied at once."}),
      Described({"Shape",
                 {TypeOnly("data")},
                 kAnyDType,
                 ShapeOp,
                 {IntegerAttribute("start", 0), IntegerAttribute("end")}},
                {"The sizes of the axes from `start` up to `end`. They may decide other shapes.",
                 "shape",
                 {"int64"}}),
      Described({"Size", {TypeOnly("data")}, kAnyDType, SizeOp},
                {"The number of elements.", "", {"int64"}}),
      Described({"ConstantOfShape",
                 shape,
                 kAnyDType,
                 ConstantOfShape,
                 {dtype, {"value", Kind::kElements, {0.0}}}},
                {"`value` throughout, with nothing sent but the one number.", "sizes", {"dtype"}}),
      Described({"EyeLike",
                 {TypeOnly("input")},
                 kAnyDType,
                 EyeLike,
                 {DTypeAttribute("dtype"), IntegerAttribute("k", 0)}},
                {"A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere.",
                 "matrix",
                 {"dtype|input"}}),
      Described({"Range",
                 {Setting("start", nullptr), Setting("limit", nullptr), Setting("delta", nullptr)},
                 kNumbers,
                 RangeOp,
                 {DTypeAttribute("dtype"), NumberAttribute("start"), NumberAttribute("limit"),
                  NumberAttribute("delta")}},
                {"From `start` up to but not including `limit`, in steps of `delta`."}),
      Described(
          {"RandomUniform",
           shape,
           kFloats,
           RandomUniform,
           {dtype, NumberAttribute("low", 0), NumberAttribute("high", 1), seed}},
          {"Values in [low, high). A seed gives the same ones in every job and on every device.",
           "sizes",
           {"dtype"}}),
      Described({"RandomNormal",
                 shape,
                 kFloats,
                 RandomNormal,
                 {dtype, NumberAttribute("mean", 0), NumberAttribute("scale", 1), seed}},
                {"Normal values with the standard deviation `scale`. A seed fixes them.",
                 "sizes",
                 {"dtype"}}),
  };
}

}  // namespace gpuyard::server
