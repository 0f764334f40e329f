#include "server/graph/folding.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

uint64_t IntegerPower(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) power *= exponent % 2 == 1 ? base : 1;
  return power;
}

// These three are empty for what is not shape arithmetic. Integers wrap, as they do on a device.
std::optional<int64_t> OnIntegers(ElementOp op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  switch (op) {
    case ElementOp::kMin:
      return std::min(a, b);
    case ElementOp::kMax:
      return std::max(a, b);
    case ElementOp::kNeg:
      return -x;
    case ElementOp::kAbs:
      return a < 0 ? -x : x;
    case ElementOp::kAdd:
      return x + y;
    case ElementOp::kSub:
      return x - y;
    case ElementOp::kMul:
      return x * y;
    case ElementOp::kDiv:
      return b == -1 ? -x : a / b;
    case ElementOp::kFMod:
      return rest;
    case ElementOp::kMod:
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    case ElementOp::kPow:
      return b < 0 ? std::nullopt : std::optional<int64_t>(IntegerPower(x, y));
    case ElementOp::kBitAnd:
      return a & b;
    case ElementOp::kBitOr:
      return a | b;
    case ElementOp::kBitXor:
      return a ^ b;
    case ElementOp::kShiftLeft:
      return y < 64 ? x << y : 0;
    case ElementOp::kShiftRight:
      return a >> std::min<uint64_t>(y, 63);
    default:
      return std::nullopt;
  }
}

std::optional<int64_t> OnUInt64(ElementOp op, uint64_t a, uint64_t b) {
  if (op == ElementOp::kMin) return std::min(a, b);
  if (op == ElementOp::kMax) return std::max(a, b);
  if (op == ElementOp::kAbs) return a;
  if (Divides(op)) return op == ElementOp::kDiv ? a / b : a % b;
  if (op == ElementOp::kShiftRight) return b < 64 ? a >> b : 0;
  return OnIntegers(op, static_cast<int64_t>(a), static_cast<int64_t>(b));
}

std::optional<double> OnReals(ElementOp op, double a, double b) {
  switch (op) {
    case ElementOp::kMin:
      return std::isnan(b) ? b : std::min(a, b);
    case ElementOp::kMax:
      return std::isnan(b) ? b : std::max(a, b);
    case ElementOp::kNeg:
      return -a;
    case ElementOp::kAbs:
      return std::abs(a);
    case ElementOp::kAdd:
      return a + b;
    case ElementOp::kSub:
      return a - b;
    case ElementOp::kMul:
      return a * b;
    case ElementOp::kDiv:
      return a / b;
    case ElementOp::kFMod:
      return std::fmod(a, b);
    case ElementOp::kPow:
      return std::pow(a, b);
    case ElementOp::kSqrt:
      return std::sqrt(a);
    case ElementOp::kFloor:
      return std::floor(a);
    case ElementOp::kCeil:
      return std::ceil(a);
    case ElementOp::kRound:
      return std::nearbyint(a);
    default:
      return std::nullopt;
  }
}

// `dtype` is the operands'.
std::optional<Number> OnNumbers(ElementOp op, DType dtype, Number a, Number b) {
  const bool is_uint64 = dtype == DType::kUInt64;
  std::partial_ordering order = IsFloating(dtype) ? a.real <=> b.real : a.integer <=> b.integer;
  if (is_uint64) order = static_cast<uint64_t>(a.integer) <=> static_cast<uint64_t>(b.integer);
  if (op == ElementOp::kEqual) return Number{std::is_eq(order)};
  if (op == ElementOp::kLess) return Number{std::is_lt(order)};
  if (op == ElementOp::kLessEqual) return Number{std::is_lteq(order)};
  if (IsFloating(dtype)) {
    const std::optional<double> real = OnReals(op, a.real, b.real);
    if (!real.has_value()) return std::nullopt;
    return Convert({.real = *real}, DType::kFloat64, dtype);
  }
  const std::optional<int64_t> integer =
      is_uint64 ? OnUInt64(op, a.integer, b.integer) : OnIntegers(op, a.integer, b.integer);
  if (!integer.has_value()) return std::nullopt;
  return Convert({*integer}, DType::kInt64, dtype);
}

std::optional<ElementOp> StepOf(Reduction::Op op) {
  switch (op) {
    case Reduction::Op::kSum:
      return ElementOp::kAdd;
    case Reduction::Op::kProduct:
      return ElementOp::kMul;
    case Reduction::Op::kMin:
      return ElementOp::kMin;
    case Reduction::Op::kMax:
      return ElementOp::kMax;
    default:
      return std::nullopt;
  }
}

std::vector<Number> Scanned(const ScanKernel& scan, std::vector<Number> values) {
  const ElementOp op = scan.op == ScanKernel::Op::kSum ? ElementOp::kAdd : ElementOp::kMul;
  const DType wide = IsFloating(scan.dtype) ? DType::kFloat64 : scan.dtype;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i / scan.inner % scan.length == 0) continue;
    values[i] = *OnNumbers(op, wide, values[i - scan.inner], values[i]);
  }
  for (Number& value : values) value = Convert(value, wide, scan.dtype);
  return values;
}

std::vector<Number> SortedPositions(const SortKernel& sort, std::span<const Number> values) {
  const auto less = [&](Number a, Number b) {
    return !std::isnan(a.real) &&
           (std::isnan(b.real) || OnNumbers(ElementOp::kLess, sort.dtype, a, b)->integer != 0);
  };
  std::vector<Number> positions;
  std::vector<int64_t> order(sort.length);
  for (; !values.empty(); values = values.subspan(sort.length)) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return sort.descending ? less(values[b], values[a]) : less(values[a], values[b]);
    });
    for (const int64_t position : order) positions.push_back({position});
  }
  return positions;
}

// Empty if an index is out of range.
std::optional<std::vector<Number>> Scattered(const ScatterKernel& scatter, std::vector<Number> data,
                                             std::span<const Number> indices,
                                             std::span<const Number> updates) {
  using enum ScatterKernel::Op;
  const ElementOp op = scatter.op == kAdd   ? ElementOp::kAdd
                       : scatter.op == kMul ? ElementOp::kMul
                       : scatter.op == kMin ? ElementOp::kMin
                                            : ElementOp::kMax;
  const DType wide = IsFloating(scatter.dtype) ? DType::kFloat64 : scatter.dtype;
  for (int64_t i = 0; i < std::ssize(updates); ++i) {
    const int64_t index = indices[i / scatter.row].integer;
    if (index < 0 || index >= scatter.length) return std::nullopt;
    Number& target = data[index * scatter.row + i % scatter.row];
    target = scatter.op == kReplace ? updates[i] : *OnNumbers(op, wide, target, updates[i]);
  }
  for (Number& value : data) value = Convert(value, wide, scatter.dtype);
  return data;
}

int64_t PositionOf(const IndexMap& map, const Shape& read, const Shape& shape, int64_t index) {
  const StridedView view = Locate(map, read, shape.size());
  return view.offset + ViewOffset(shape, view.strides, index);
}

constexpr int64_t kMaxElementsInAll = int64_t{1} << 22;
constexpr std::string_view kNotArithmetic = "is more than shape arithmetic";

}  // namespace

// Depth first, on a stack of our own, since a chain may be long.
absl::StatusOr<std::vector<Number>> Folder::Evaluate(int32_t id) {
  for (std::vector<int32_t> pending = {id}; !pending.empty();) {
    const int32_t next = pending.back();
    const Expression& it = expressions_[next];
    if (ElementCount(it.type.shape) > kMaxFoldedElements) {
      return Refuse(it, absl::StrCat("has more than ", kMaxFoldedElements, " elements"));
    }
    const size_t before = pending.size();
    for (const int32_t input : it.inputs) {
      if (!known_.contains(input)) pending.push_back(input);
    }
    if (pending.size() > before) continue;
    pending.pop_back();
    if (known_.contains(next)) continue;
    elements_ += ElementCount(it.type.shape);
    if (elements_ > kMaxElementsInAll) return Refuse(it, "comes after too much shape arithmetic");
    ASSIGN_OR_RETURN(known_[next], Compute(it));
  }
  return known_.at(id);
}

absl::StatusOr<std::vector<Number>> Folder::Compute(const Expression& it) const {
  const int64_t count = ElementCount(it.type.shape);
  std::vector<Number> values;
  if (count == 0) return values;
  const auto operand = [&](size_t i) -> const std::vector<Number>& {
    return known_.at(it.inputs[i]);
  };
  if (const auto* scan = it.As<ScanKernel>()) return Scanned(*scan, operand(0));
  if (const auto* sort = it.As<SortKernel>()) return SortedPositions(*sort, operand(0));
  if (const auto* scatter = it.As<ScatterKernel>()) {
    std::optional<std::vector<Number>> result =
        Scattered(*scatter, operand(0), operand(1), operand(2));
    if (result.has_value()) return *std::move(result);
    return FaultError(expressions_.graph(), {DataFault::Kind::kIndexOutOfRange, it.node});
  }
  if (const auto* concat = it.As<ConcatKernel>()) {
    for (int64_t row = 0; row < concat->outer; ++row) {
      for (const int32_t input : it.inputs) {
        const std::vector<Number>& part = known_.at(input);
        const int64_t width = std::ssize(part) / concat->outer;
        values.insert(values.end(), part.begin() + row * width, part.begin() + (row + 1) * width);
      }
    }
  } else if (const auto* reduce = it.As<Expression::Reduce>()) {
    const std::optional<ElementOp> step = StepOf(reduce->op);
    if (!step.has_value()) return Refuse(it, kNotArithmetic);
    const std::vector<Number>& input = known_.at(it.inputs[0]);
    for (int64_t i = 0; i < std::ssize(input); ++i) {
      const int64_t to = PositionOf(IdentityMap(it.type.shape), it.type.shape,
                                    expressions_[it.inputs[0]].type.shape, i);
      if (to == std::ssize(values)) {
        values.push_back(input[i]);
      } else {
        values[to] = *OnNumbers(*step, it.type.dtype, values[to], input[i]);
      }
    }
  } else {
    for (int64_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(values.emplace_back(), ComputeElement(it, i));
    }
  }
  return values;
}

absl::StatusOr<Number> Folder::ComputeElement(const Expression& it, int64_t index) const {
  const Shape& shape = it.type.shape;
  if (const auto* source = it.As<Expression::Source>()) {
    if (!source->value.has_value()) return Refuse(it, "was not sent inside the request");
    return ElementAt(source->value->bytes().data(), it.type.dtype, index);
  }
  if (const auto* literal = it.As<Expression::Literal>()) return literal->number;
  if (it.As<Expression::Positions>() != nullptr) return Number{index};
  if (it.As<Expression::Reshape>() != nullptr) return known_.at(it.inputs[0])[index];
  if (const auto* view = it.As<Expression::View>()) {
    return Read(it.inputs[0], view->map, shape, index);
  }
  if (const auto* gather = it.As<GatherKernel>()) {
    // BitCast is a gather that changes the dtype.
    if (expressions_[it.inputs[0]].type.dtype != it.type.dtype) return Refuse(it, kNotArithmetic);
    const int64_t width = gather->row_bytes / DTypeSize(it.type.dtype);
    int64_t row = known_.at(it.inputs[1])[index / width % gather->count].integer;
    if (row < -gather->length || row >= gather->length) {
      return FaultError(expressions_.graph(), {DataFault::Kind::kIndexOutOfRange, it.node});
    }
    row += (row < 0 ? gather->length : 0) + index / width / gather->count * gather->length;
    return known_.at(it.inputs[0])[row * width + index % width];
  }
  const auto* element = it.As<Expression::Element>();
  if (element == nullptr) return Refuse(it, kNotArithmetic);
  std::array<Number, 3> operands;
  for (size_t i = 0; i < it.inputs.size(); ++i) {
    const IndexMap map = BroadcastMap(expressions_[it.inputs[i]].type.shape, shape.size());
    operands[i] = Read(it.inputs[i], map, shape, index);
  }
  const auto [a, b, c] = operands;
  const ElementOp op = element->op;
  const DType dtype = expressions_[it.inputs[0]].type.dtype;
  if (op == ElementOp::kCast) return Convert(a, dtype, it.type.dtype);
  if (op == ElementOp::kWhere) return a.integer != 0 ? b : c;
  if (Divides(op) && !IsFloating(dtype) && b.integer == 0) {
    return FaultError(expressions_.graph(), {DataFault::Kind::kDivisionByZero, it.node});
  }
  const std::optional<Number> result = OnNumbers(op, dtype, a, b);
  if (!result.has_value()) return Refuse(it, kNotArithmetic);
  return *result;
}

Number Folder::Read(int32_t id, const IndexMap& map, const Shape& shape, int64_t index) const {
  return known_.at(id)[PositionOf(map, expressions_[id].type.shape, shape, index)];
}

absl::Status Folder::Refuse(const Expression& it, std::string_view cause) const {
  return InvalidArgument(
      "SHAPE_NOT_STATIC",
      absl::StrCat("it decides a shape, so it must be known before the job runs, but ",
                   expressions_.graph().Describe(it.node), " ", cause,
                   "; make it from constants, Shape and small inputs"));
}

}  // namespace gpuyard::server
