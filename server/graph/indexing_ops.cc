// The ops that read or write at indices. Each works out positions in the flattened data, and leaves
// the rest to a kernel. A bad index becomes a position outside the data, which the kernel reports.

#include <algorithm>
#include <array>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/indexing.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

int64_t CountOfAxes(const Shape& shape, int64_t first, int64_t end) {
  return ElementCount({shape.begin() + first, shape.begin() + end});
}

// Builds row-major positions among the first axes of a tensor, one coordinate at a time.
class FlatPositions {
 public:
  explicit FlatPositions(Expressions& store) : store_(store) {}

  // For a coordinate that is known to be in range.
  void Append(Value coordinate, int64_t size) {
    position_ = position_.present() ? position_ * Integer(store_, size) + coordinate : coordinate;
    length_ *= size;
  }

  // For a user's index, which counts from the end if it is negative.
  void AppendIndex(Value index, int64_t size) {
    index = Cast(index, DType::kInt64);
    const Value end = Integer(store_, size);
    Require(Min(Integer(store_, -size - 1) < index, index < end));
    Append(Where(index < 0, index + end, index), size);
  }

  void Require(Value holds) { valid_ = valid_.present() ? Min(valid_, holds) : holds; }

  int64_t length() const { return length_; }

  Value Finish(Shape shape) const {
    Value position = position_.present() ? position_ : Integer(store_, 0);
    if (valid_.present()) position = Where(valid_, position, Integer(store_, length_));
    return Broadcast(position, std::move(shape));
  }

 private:
  Expressions& store_;
  Value position_;
  Value valid_;
  int64_t length_ = 1;
};

// The data's slices at these positions among its first `axes` axes.
absl::StatusOr<Value> ReadAt(Value data, int64_t axes, const FlatPositions& flat, Shape shape) {
  const int64_t row = CountOfAxes(data.shape(), axes, data.rank());
  const Value positions = flat.Finish(shape);
  ASSIGN_OR_RETURN(const Value rows, Gather(Reshape(data, {flat.length(), row}),
                                            Reshape(positions, {positions.count()}), 0));
  shape.insert(shape.end(), data.shape().begin() + axes, data.shape().end());
  return Reshape(rows, std::move(shape));
}

struct Merging {
  ScatterKernel::Op op = ScatterKernel::Op::kReplace;
  bool may_repeat = true;  // Whether two positions can be equal.
};

Merging MergingOf(const Call& call) {
  using enum ScatterKernel::Op;
  const std::string& name = call.Text("reduction");
  const bool logical = call[0].dtype() == DType::kBool;
  if (name == "add") return {logical ? kMax : kAdd};
  if (name == "mul") return {logical ? kMin : kMul};
  return {name == "min" ? kMin : name == "max" ? kMax : kReplace};
}

absl::StatusOr<Value> WriteAt(Value data, const FlatPositions& flat, const Shape& shape,
                              Value updates, Merging merging) {
  if (updates.count() == 0) return data;
  if (data.count() == 0) {
    return InvalidArgument("INDEX_OUT_OF_RANGE",
                           absl::StrCat("the data has shape ", ShapeText(data.shape()),
                                        ", so every index is out of range"));
  }
  const int64_t count = ElementCount(shape);
  const Value positions = Reshape(flat.Finish(shape), {count});
  Value order = Positions(data.store(), count);
  if (merging.may_repeat) {
    ASSIGN_OR_RETURN(order, SortedOrder(positions, 0, count, /*descending=*/false));
  }
  return Make(
      data.store(),
      ScatterKernel{merging.op, data.dtype(), flat.length(), count, updates.count() / count},
      data.expression().type, std::array{data, positions, updates, order});
}

absl::StatusOr<FlatPositions> PositionsOfElements(Value data, Value indices, int64_t axis) {
  bool fits = indices.rank() == data.rank();
  for (int64_t i = 0; i < data.rank() && fits; ++i) {
    fits = i == axis || indices.shape()[i] <= data.shape()[i];
  }
  if (!fits) {
    return WrongShape("the indices ", ShapeText(indices.shape()),
                      " must have the rank of the data ", ShapeText(data.shape()),
                      ", and be no longer than it except along axis ", axis);
  }
  FlatPositions flat(data.store());
  for (int64_t i = 0; i < data.rank(); ++i) {
    if (i == axis) {
      flat.AppendIndex(indices, data.shape()[i]);
    } else if (data.shape()[i] != 1) {
      flat.Append(PositionsAlong(data.store(), indices.shape(), i), data.shape()[i]);
    }
  }
  return flat;
}

// The last axis of `indices` holds coordinates, for the data's axes after the first `batch`.
absl::StatusOr<FlatPositions> PositionsOfTuples(Value data, Value indices, int64_t batch) {
  if (batch < 0 || batch >= indices.rank() || indices.shape().back() > data.rank() - batch) {
    return WrongShape("the last axis of the indices ", ShapeText(indices.shape()),
                      " must hold coordinates in the data ", ShapeText(data.shape()),
                      batch == 0 ? "" : absl::StrCat(", after its ", batch, " batch axes"));
  }
  const Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  if (!std::equal(shape.begin(), shape.begin() + batch, data.shape().begin())) {
    return WrongShape("the data ", ShapeText(data.shape()), " and the indices ",
                      ShapeText(indices.shape()), " must agree in their first ", batch, " sizes");
  }
  FlatPositions flat(data.store());
  for (int64_t i = 0; i < batch; ++i) flat.Append(PositionsAlong(data.store(), shape, i), shape[i]);
  for (int64_t i = 0; i < indices.shape().back(); ++i) {
    flat.AppendIndex(Reshape(Slice(indices, indices.rank() - 1, {i, 1, 1}), shape),
                     data.shape()[batch + i]);
  }
  return flat;
}

absl::StatusOr<Value> GatherElementsOp(Call& call) {
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), call[0].rank()));
  return GatherElements(call[0], call[1], axis);
}

absl::StatusOr<Value> GatherND(Call& call) {
  const int64_t batch = call.Integer("batch_dims");
  const Shape& shape = call[1].shape();
  ASSIGN_OR_RETURN(const FlatPositions flat, PositionsOfTuples(call[0], call[1], batch));
  return ReadAt(call[0], batch + shape.back(), flat, {shape.begin(), shape.end() - 1});
}

absl::StatusOr<Value> ScatterElements(Call& call) {
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), call[0].rank()));
  ASSIGN_OR_RETURN(const FlatPositions flat, PositionsOfElements(call[0], call[1], axis));
  RETURN_IF_ERROR(CheckShape("the updates", call[2], call[1].shape()));
  return WriteAt(call[0], flat, call[1].shape(), call[2], MergingOf(call));
}

absl::StatusOr<Value> ScatterND(Call& call) {
  const Value data = call[0];
  ASSIGN_OR_RETURN(const FlatPositions flat, PositionsOfTuples(data, call[1], 0));
  const Shape shape(call[1].shape().begin(), call[1].shape().end() - 1);
  Shape of_updates = shape;
  of_updates.insert(of_updates.end(), data.shape().begin() + call[1].shape().back(),
                    data.shape().end());
  RETURN_IF_ERROR(CheckShape("the updates", call[2], of_updates));
  return WriteAt(data, flat, shape, call[2], MergingOf(call));
}

absl::StatusOr<Value> TensorScatter(Call& call) {
  const Value cache = call[0];
  const Value update = call[1];
  Expressions& store = call.store();
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), cache.rank()));
  if (axis == 0) return Invalid("axis 0 is the batch, so the sequence must be along another");
  const int64_t room = cache.shape()[axis];
  Shape shape = cache.shape();
  if (update.rank() == cache.rank()) shape[axis] = std::min(room, update.shape()[axis]);
  RETURN_IF_ERROR(CheckShape("the update", update, shape));
  RETURN_IF_ERROR(CheckShape("write_indices", call[2], {shape[0]}));
  shape.resize(axis + 1);
  Value place = PositionsAlong(store, shape, axis);
  if (call[2].present()) place = place + AlongAxis(Cast(call[2], DType::kInt64), 0, axis + 1);
  if (call.Text("mode") == "circular") place = Apply(ElementOp::kMod, place, Integer(store, room));
  FlatPositions flat(store);
  for (int64_t i = 0; i < axis; ++i) flat.Append(PositionsAlong(store, shape, i), shape[i]);
  flat.Require(Min(-1 < place, place < Integer(store, room)));
  flat.Append(place, room);
  return WriteAt(cache, flat, shape, update, {.may_repeat = false});
}

absl::StatusOr<Value> ReverseSequence(Call& call) {
  const Value x = call[0];
  const int64_t batch_axis = call.Integer("batch_axis");
  const int64_t time_axis = call.Integer("time_axis");
  if ((batch_axis != 0 && batch_axis != 1) || time_axis != 1 - batch_axis) {
    return Invalid("one of batch_axis and time_axis must be 0, and the other 1");
  }
  if (x.rank() < 2) return WrongShape("it needs two axes or more, not ", ShapeText(x.shape()));
  const Shape shape = {x.shape()[0], x.shape()[1]};
  RETURN_IF_ERROR(CheckShape("sequence_lens", call[1], {shape[batch_axis]}));
  const Value length = AlongAxis(Cast(call[1], DType::kInt64), batch_axis, 2);
  FlatPositions flat(call.store());
  flat.Require(Min(-1 < length, length < Integer(call.store(), shape[time_axis] + 1)));
  for (const int64_t axis : {0, 1}) {
    const Value at = PositionsAlong(call.store(), shape, axis);
    flat.Append(axis == time_axis ? Where(at < length, length - 1 - at, at) : at, shape[axis]);
  }
  return ReadAt(x, 2, flat, shape);
}

absl::StatusOr<int64_t> DepthOf(const Call& call) {
  Integers depth;
  if (call[1].present()) {
    ASSIGN_OR_RETURN(const std::vector<Number> elements, call.Fold(1));
    for (const Number& element : elements) {
      depth.push_back(Convert(element, call[1].dtype(), DType::kInt64).integer);
    }
  } else {
    depth = {call.Integer("depth")};
  }
  if (depth.size() != 1 || depth[0] < 0) return Invalid("depth must be one number, of 0 or more");
  return depth[0];
}

absl::StatusOr<Value> OneHot(Call& call) {
  const Value values = call[2];
  ASSIGN_OR_RETURN(const int64_t depth, DepthOf(call));
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), call[0].rank() + 1));
  RETURN_IF_ERROR(CheckShape("values", values, {2}));
  Shape shape = call[0].shape();
  shape.insert(shape.begin() + axis, 1);
  Value index = Reshape(Cast(call[0], DType::kInt64), shape);
  if (!IsUnsigned(call[0].dtype())) {
    index = Where(index < 0, index + Integer(call.store(), depth), index);
  }
  shape[axis] = depth;
  return Where(Equal(index, PositionsAlong(call.store(), shape, axis)), Slice(values, 0, {1, 1, 1}),
               Slice(values, 0, {0, 1, 1}));
}

}  // namespace

Value PositionsAlong(Expressions& store, const Shape& shape, int64_t axis) {
  return AlongAxis(Positions(store, shape[axis]), axis, std::ssize(shape));
}

absl::StatusOr<Value> GatherElements(Value data, Value indices, int64_t axis) {
  ASSIGN_OR_RETURN(const FlatPositions flat, PositionsOfElements(data, indices, axis));
  return ReadAt(data, data.rank(), flat, indices.shape());
}

std::vector<OpDefinition> IndexingOps() {
  const InputSpec data = Operand("data");
  const InputSpec indices = Operand("indices", &kIndices);
  const InputSpec updates = Operand("updates");
  const AttributeSpec axis = IntegerAttribute("axis", 0);
  const AttributeSpec reduction =
      ChoiceAttribute("reduction", {"none", "add", "mul", "max", "min"});
  return {
      {"GatherElements",
       {data, indices},
       kAnyDType,
       GatherElementsOp,
       {axis},
       {},
       {"Picks an element along `axis` for each of `indices`, like NumPy's `take_along_axis`."}},
      {"GatherND",
       {data, indices},
       kAnyDType,
       GatherND,
       {IntegerAttribute("batch_dims", 0)},
       {},
       {"The slices of `x` at the coordinates in the last axis of `indices`."}},
      {"ScatterElements",
       {data, indices, updates},
       kAnyDType,
       ScatterElements,
       {axis, reduction},
       {},
       {"`x` with each update merged in at its index along `axis`. With no reduction the last "
        "wins.",
        "same"}},
      {"ScatterND",
       {data, indices, updates},
       kAnyDType,
       ScatterND,
       {reduction},
       {},
       {"`x` with slices merged in at the coordinates in the last axis of `indices`.", "same"}},
      {"TensorScatter",
       {Operand("past_cache"), Operand("update"), Optional(Operand("write_indices", &kIndices))},
       kAnyDType,
       TensorScatter,
       {IntegerAttribute("axis", -2), ChoiceAttribute("mode", {"linear", "circular"})},
       {},
       {"The cache `x`, with each sample's `update` written along `axis` from its write index.",
        "same"}},
      {"ReverseSequence",
       {Operand("input"), Operand("sequence_lens", &kIndices)},
       kAnyDType,
       ReverseSequence,
       {IntegerAttribute("batch_axis", 1), IntegerAttribute("time_axis", 0)},
       {},
       {"Reverses the first `sequence_lens` steps of each sequence in a batch.", "same"}},
      {"OneHot",
       {Operand("indices", &kNumbers), Setting("depth", &kNumbers), Operand("values")},
       kAnyDType,
       OneHot,
       {IntegerAttribute("depth"), IntegerAttribute("axis", -1)},
       {},
       {"A new axis of size `depth`, with `values[1]` at each index in `x` and `values[0]` "
        "elsewhere."}},
  };
}

}  // namespace gpuyard::server
