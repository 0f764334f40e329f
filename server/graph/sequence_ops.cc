// Sequences of tensors exist only while a job is planned, so their lengths and the positions in
// them must follow from shapes.

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/model_ops.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<Value> MakeSequence(const Call& call, std::span<const Value> items) {
  RETURN_IF_ERROR(call.folder().Unroll(std::ssize(items)));
  for (const Value item : items) {
    if (item.dtype() == items[0].dtype()) continue;
    return InvalidArgument("DTYPE_MISMATCH", "the tensors of a sequence must have one dtype");
  }
  return Make(call.store(), Expression::Sequence{}, {DType::kUInt8, {0}}, items);
}

// Of the first input.
absl::StatusOr<std::vector<Value>> ItemsOf(const Call& call) {
  const Value sequence = AsSequence(call[0]);
  if (!sequence.present()) return Invalid("its first input must be a sequence, not a tensor");
  std::vector<Value> items;
  for (const int32_t id : sequence.expression().inputs) items.emplace_back(call.store(), id);
  RETURN_IF_ERROR(call.folder().Unroll(std::ssize(items) / 16));
  return items;
}

// From 0 to `last`, which is also the fallback. A negative one counts from `length`.
absl::StatusOr<int64_t> PositionIn(const Call& call, size_t input, int64_t length, int64_t last) {
  ASSIGN_OR_RETURN(const std::optional<Integers> given, call.OptionalSetting(input));
  if (given.has_value() && given->size() != 1) return WrongShape("position must be one number");
  const int64_t named = given.has_value() ? given->front() : last;
  const int64_t position = named < 0 ? named + length : named;
  if (position >= 0 && position <= last) return position;
  return WrongShape("position ", named, " is outside a sequence of ", length, " tensors");
}

absl::StatusOr<Value> SequenceAt(Call& call) {
  ASSIGN_OR_RETURN(const std::vector<Value> items, ItemsOf(call));
  ASSIGN_OR_RETURN(const int64_t at, PositionIn(call, 1, std::ssize(items), std::ssize(items) - 1));
  return items[at];
}

absl::StatusOr<Value> SequenceInsert(Call& call) {
  ASSIGN_OR_RETURN(std::vector<Value> items, ItemsOf(call));
  ASSIGN_OR_RETURN(const int64_t at, PositionIn(call, 2, std::ssize(items), std::ssize(items)));
  items.insert(items.begin() + at, call[1]);
  return MakeSequence(call, items);
}

absl::StatusOr<Value> SequenceErase(Call& call) {
  ASSIGN_OR_RETURN(std::vector<Value> items, ItemsOf(call));
  ASSIGN_OR_RETURN(const int64_t at, PositionIn(call, 1, std::ssize(items), std::ssize(items) - 1));
  items.erase(items.begin() + at);
  return MakeSequence(call, items);
}

absl::StatusOr<Value> SequenceLength(Call& call) {
  ASSIGN_OR_RETURN(const std::vector<Value> items, ItemsOf(call));
  return Integer(call.store(), std::ssize(items));
}

absl::StatusOr<Value> ConcatFromSequence(Call& call) {
  ASSIGN_OR_RETURN(const std::vector<Value> items, ItemsOf(call));
  if (items.empty()) return WrongShape("the sequence is empty, so the result has no shape");
  RETURN_IF_ERROR(call.folder().Unroll(std::ssize(items)));
  const int64_t axis = call.Integer("axis");
  return call.Flag("new_axis") ? Stack(items, axis) : Concatenate(items, axis);
}

absl::StatusOr<Value> SplitToSequence(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  ASSIGN_OR_RETURN(const std::optional<Integers> split, call.OptionalSetting(1));
  const int64_t size = x.shape()[axis];
  Integers sizes;
  if (split.has_value() && (!call[1].present() || call[1].rank() != 0)) {
    ASSIGN_OR_RETURN(sizes, SplitSizes(size, split, std::nullopt));
  } else {
    const int64_t each = split.has_value() ? split->front() : 1;
    if (each < 1) return WrongShape("split must be at least 1, not ", each);
    RETURN_IF_ERROR(call.folder().Unroll(size / each));
    for (int64_t left = size; left > 0; left -= each) sizes.push_back(std::min(each, left));
  }
  Shape without_axis = x.shape();
  without_axis.erase(without_axis.begin() + axis);
  std::vector<Value> items;
  int64_t start = 0;
  for (const int64_t count : sizes) {
    const Value item = Slice(x, axis, {std::exchange(start, start + count), 1, count});
    items.push_back(split.has_value() || call.Flag("keepdims") ? item
                                                               : Reshape(item, without_axis));
    RETURN_IF_ERROR(call.store().status());
  }
  return MakeSequence(call, items);
}

absl::StatusOr<Value> PassOn(Call& call) {
  const Value sequence = AsSequence(call[0]);
  return sequence.present() ? sequence : call[0];
}

absl::StatusOr<Value> OfInputs(Call& call) { return MakeSequence(call, call.inputs()); }

absl::StatusOr<Value> OptionalHasElement(Call& call) {
  return Literal(call.store(), DType::kBool, {call[0].present() ? 1 : 0});
}

}  // namespace

std::vector<ModelOp> SequenceOps() {
  const InputSpec any = Operand("input", &kTensorsOrSequences);
  InputSpec unread = any;
  unread.use = InputSpec::Use::kType;
  const InputSpec position = Setting("position");
  return {
      {{"Identity", {any}, kAnyDType, PassOn}},
      {{"SequenceEmpty", {}, kAnyDType, OfInputs, {DTypeAttribute("dtype")}}},
      {{"SequenceConstruct", {Operands("inputs")}, kAnyDType, OfInputs}},
      {{"SequenceAt", {any, position}, kAnyDType, SequenceAt}},
      {{"SequenceInsert", {any, Operand("tensor"), Optional(position)}, kAnyDType, SequenceInsert}},
      {{"SequenceErase", {any, Optional(position)}, kAnyDType, SequenceErase}},
      {{"SequenceLength", {unread}, kAnyDType, SequenceLength}},
      {{"ConcatFromSequence",
        {any},
        kAnyDType,
        ConcatFromSequence,
        {Required(IntegerAttribute("axis")), FlagAttribute("new_axis")}}},
      {{"SplitToSequence",
        {Operand("input"), Optional(Setting("split"))},
        kAnyDType,
        SplitToSequence,
        {IntegerAttribute("axis", 0), FlagAttribute("keepdims", true)}}},
      // An optional value that is there is the value itself.
      {{"Optional", {any}, kAnyDType, PassOn}},
      {{"OptionalGetElement", {any}, kAnyDType, PassOn}},
      {{"OptionalHasElement", {Optional(unread)}, kAnyDType, OptionalHasElement}},
  };
}

}  // namespace gpuyard::server
