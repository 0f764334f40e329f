#include "server/graph/formulas.h"

#include <array>
#include <cmath>
#include <numeric>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

int64_t SizeBefore(Value x, int64_t axis) {
  return ElementCount({x.shape().begin(), x.shape().begin() + axis});
}

int64_t BytesFrom(Value x, int64_t axis) {
  return ByteSize({x.dtype(), {x.shape().begin() + axis, x.shape().end()}});
}

}  // namespace

absl::StatusOr<Value> Concatenate(std::span<const Value> parts, int64_t axis) {
  std::vector<Shape> shapes;
  for (const Value part : parts) shapes.push_back(part.shape());
  ASSIGN_OR_RETURN(Shape shape, ConcatShape(shapes, axis));
  if (axis < 0) axis += std::ssize(shape);
  ConcatKernel kernel{SizeBefore(parts[0], axis)};
  std::vector<Value> filled;
  for (const Value part : parts) {
    if (part.count() == 0) continue;
    filled.push_back(part);
    kernel.row_bytes.push_back(BytesFrom(part, axis));
  }
  if (filled.size() == 1) return filled[0];
  return Make(parts[0].store(), std::move(kernel), {parts[0].dtype(), std::move(shape)}, filled);
}

absl::StatusOr<Value> Gather(Value data, Value indices, int64_t axis) {
  ASSIGN_OR_RETURN(Shape shape, GatherShape(data.shape(), indices.shape(), axis));
  if (axis < 0) axis += data.rank();
  const int64_t length = data.shape()[axis];
  const std::optional<Number> only = indices.expression().Scalar();
  if (only.has_value() && only->integer >= -length && only->integer < length) {
    return Reshape(Slice(data, axis, {(only->integer + length) % length, 1, 1}), std::move(shape));
  }
  return Make(data.store(),
              GatherKernel{indices.dtype(), SizeBefore(data, axis), length, indices.count(),
                           BytesFrom(data, axis + 1)},
              {data.dtype(), std::move(shape)}, std::array{data, indices});
}

absl::StatusOr<Value> Stack(std::span<const Value> parts, int64_t axis) {
  std::vector<Value> raised;
  for (const Value part : parts) {
    ASSIGN_OR_RETURN(Shape shape, UnsqueezeShape(part.shape(), {axis}));
    raised.push_back(Reshape(part, std::move(shape)));
  }
  return Concatenate(raised, axis);
}

Value RoundAndSaturate(Value x, DType dtype) {
  const double values = std::ldexp(1, 8 * static_cast<int>(DTypeSize(dtype)));
  const double least = IsUnsigned(dtype) ? 0 : -values / 2;
  return Cast(Min(Max(Apply(ElementOp::kRound, x), least), least + values - 1), dtype);
}

Integers AxesBetween(int64_t first, int64_t end) {
  Integers axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value AlongAxis(Value list, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = list.count();
  return Reshape(list, std::move(shape));
}

absl::Status CheckShape(std::string_view role, Value x, const Shape& wanted) {
  if (!x.present() || x.shape() == wanted) return absl::OkStatus();
  return WrongShape(role, " must have shape ", ShapeText(wanted), ", not ", ShapeText(x.shape()));
}

}  // namespace gpuyard::server
