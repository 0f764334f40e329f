#include "server/graph/fusion.h"

#include <algorithm>
#include <bit>

namespace gpuyard::server {
namespace {

// In a pass this small, computing a broadcast value many times costs less than a kernel of its own.
constexpr int64_t kTinyPass = 256;

std::optional<MatrixView> AsMatrices(const StridedView& view, const Shape& shape,
                                     size_t batch_rank) {
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.back();
  const int64_t down = view.strides.end()[-2];
  const int64_t across = view.strides.back();
  MatrixView matrices{.offset = view.offset, .batch_strides = Strides(batch_rank)};
  std::copy_backward(view.strides.begin(), view.strides.end() - 2, matrices.batch_strides.end());
  if (std::ranges::min(view.strides) < 0) return std::nullopt;
  if (ElementCount(shape) == 0 ||
      ((columns <= 1 || across == 1) && (rows <= 1 || down >= columns))) {
    matrices.leading = rows <= 1 ? columns : down;
  } else if ((rows <= 1 || down == 1) && (columns <= 1 || across >= rows)) {
    matrices.transposed = true;
    matrices.leading = columns <= 1 ? rows : across;
  } else {
    return std::nullopt;
  }
  return matrices;
}

bool IsKernelForm(const Expression& it) {
  return std::visit([]<typename Form>(const Form&) { return std::convertible_to<Form, Kernel>; },
                    it.form);
}

}  // namespace

bool CanFail(const Expression& element) {
  const ElementOp op = element.As<Expression::Element>()->op;
  return !IsFloating(element.type.dtype) && (Divides(op) || op == ElementOp::kPow);
}

// From the outputs back, so that all of an expression's readers are settled before it.
Fusion::Fusion(const Expressions& expressions, std::span<const int32_t> outputs)
    : expressions_(expressions),
      reads_(CountReads(expressions, outputs)),
      lookahead_(expressions, reads_),
      states_(expressions.size()) {
  for (const int32_t output : outputs) states_[output].stored = true;
  for (int32_t id = expressions.size(); id-- > 0;) {
    State& state = states_[id];
    const Expression& it = expressions[id];
    if (!state.stored && !state.passed_over && state.root != kNone &&
        (it.As<Expression::Element>() != nullptr || it.As<Expression::Reduce>() != nullptr)) {
      state.stored = !FitsIn(id, state.root);
      if (!state.stored) Join(id, state.root);
    }
    if (state.stored) VisitRoot(id);
  }
}

const FoldedEpilogue* Fusion::EpilogueOf(int32_t root) const {
  const auto found = epilogues_.find(root);
  return found == epilogues_.end() ? nullptr : &found->second;
}

absl::InlinedVector<int32_t, 4> Fusion::NamedInputsOf(int32_t root) const {
  const FoldedEpilogue* epilogue = EpilogueOf(root);
  if (epilogue == nullptr) return expressions_[root].inputs;
  absl::InlinedVector<int32_t, 4> inputs = expressions_[epilogue->producer].inputs;
  for (const int32_t addend : {epilogue->bias, epilogue->residual}) {
    if (addend != kNone) inputs.push_back(addend);
  }
  return inputs;
}

absl::InlinedVector<int32_t, 4> Fusion::InputsOf(int32_t root) const {
  const FoldedEpilogue* epilogue = EpilogueOf(root);
  const int32_t producer = epilogue == nullptr ? root : epilogue->producer;
  const Expression& it = expressions_[producer];
  const bool is_product = it.As<Expression::Product>() != nullptr;
  absl::InlinedVector<int32_t, 4> inputs = NamedInputsOf(root);
  // A kernel sees only bytes, but a model is told its inputs' shapes.
  if (!is_product && !IsKernelForm(it)) return inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = is_product && i < 2 ? MatrixOf(producer, i).first
                                    : SameBytesAs(expressions_, inputs[i], it.pin_class);
  }
  return inputs;
}

std::pair<int32_t, MatrixView> Fusion::MatrixOf(int32_t product, size_t operand) const {
  const Expression& it = expressions_[product];
  const int32_t input = it.inputs[operand];
  const Shape& shape = expressions_[input].type.shape;
  const size_t batch_rank = it.type.shape.size() - 2;
  const Reading direct{input, DenseView(shape)};
  const Reading behind = LookThrough(expressions_, direct, shape, it.pin_class);
  if (const auto view = AsMatrices(behind.view, shape, batch_rank)) return {behind.id, *view};
  return {input, *AsMatrices(direct.view, shape, batch_rank)};
}

bool Fusion::IsMap(int32_t root) const { return states_[root].pass != kNone; }

Pass Fusion::PassOf(int32_t root) const {
  const Expression& it = expressions_[root];
  const auto* reduce = it.As<Expression::Reduce>();
  if (reduce == nullptr) {
    const Shape& shape = lookahead_.LoopsOf(root);
    return {shape, DenseView(shape)};
  }
  // The reduced axes move together, and up to the last of them.
  const Shape& input = expressions_[it.inputs[0]].type.shape;
  const StridedView dense = DenseView(input);
  Pass pass{.reduction = Reduction{.op = reduce->op, .last_index = reduce->last_index}};
  const auto append = [&](size_t axis) {
    pass.view.strides.push_back(dense.strides[axis]);
    return pass.shape.emplace_back(input[axis]);
  };
  const size_t first_inner = std::bit_width(reduce->axes);
  for (size_t axis = 0; axis < first_inner; ++axis) {
    if ((reduce->axes >> axis & 1) == 0) append(axis);
  }
  for (size_t axis = 0; axis < first_inner; ++axis) {
    if ((reduce->axes >> axis & 1) != 0) pass.reduction->length *= append(axis);
  }
  for (size_t axis = first_inner; axis < input.size(); ++axis)
    pass.reduction->inner *= append(axis);
  return pass;
}

std::vector<Reading> Fusion::MembersOf(int32_t root) const {
  std::vector<Reading> members;
  for (int32_t id = passes_[states_[root].pass].first_member; id != kNone;
       id = states_[id].next_member) {
    members.push_back({id, states_[id].view});
  }
  return members;
}

Reading Fusion::OperandOf(const Reading& member, size_t index, const Shape& shape) const {
  const Expression& it = expressions_[member.id];
  if (it.As<Expression::Reduce>() == nullptr) return *InputOf(expressions_, member, index, shape);
  const int64_t length = lookahead_.RowsOf(member.id).length;
  Reading rows{it.inputs[0], DenseView(shape)};
  rows.view.offset = member.view.offset * length;
  for (size_t i = *RowAxis(shape, length); i-- > 0;) {
    rows.view.strides[i] = member.view.strides[i] * length;
  }
  return rows;
}

bool Fusion::IsImmediate(int32_t id, int32_t root) const {
  const Expression& it = expressions_[id];
  return it.pin_class == expressions_[root].pin_class &&
         (it.As<Expression::Positions>() != nullptr || it.Scalar().has_value());
}

bool Fusion::WidensOnReading(int32_t id, int32_t root) const {
  const Expression& it = expressions_[id];
  const auto* element = it.As<Expression::Element>();
  return element != nullptr && element->op == ElementOp::kCast &&
         it.type.dtype == DType::kFloat32 && IsHalf(expressions_[it.inputs[0]].type.dtype) &&
         it.pin_class == expressions_[root].pin_class;
}

bool Fusion::HasRoomForRows(const GrowingPass& pass, int64_t length) {
  return pass.takes_totals && pass.totals < RowKernel::kMaxTotals &&
         (pass.row_length == 0 || pass.row_length == length);
}

bool Fusion::FitsIn(int32_t id, int32_t root) const {
  const Expression& it = expressions_[id];
  const GrowingPass& pass = passes_[states_[root].pass];
  const Reading reading{id, states_[id].view};
  const int64_t count = ElementCount(it.type.shape);
  const bool is_total = it.As<Expression::Reduce>() != nullptr;
  if (pass.inputs + it.inputs.size() - (is_total ? 0 : 1) > MapKernel::kMaxInputs ||
      pass.instructions + 1 + 2 * it.inputs.size() > MapKernel::kMaxInstructions) {
    return false;
  }
  const auto [length, per_row] = lookahead_.RowsOf(id);
  const bool once_per_row = per_row && HasRoomForRows(pass, length) &&
                            pass.elements / length <= count &&
                            ReadsOncePerRow(reading.view, pass.shape, length);
  // A kernel's result is its last instruction's, so it must have one.
  if (is_total) return once_per_row && pass.first_member != kNone;
  if (!once_per_row && pass.elements > std::max(kTinyPass, count)) return false;
  if (CanFail(it) && pass.row_length != 0) return false;
  // Whole rows that this pass cannot normalize get a kernel that can.
  if (length != 0 && !per_row && !pass.reduces &&
      !(HasRoomForRows(pass, length) && ReadsWholeRows(reading.view, pass.shape, length))) {
    return false;
  }
  for (size_t i = 0; i < it.inputs.size(); ++i) {
    const int64_t read = ElementCount(expressions_[it.inputs[i]].type.shape);
    if (read != count && read != 1 && !InputOf(expressions_, reading, i, pass.shape)) return false;
  }
  return true;
}

void Fusion::VisitRoot(int32_t id) {
  const Expression& it = expressions_[id];
  const bool may_end_epilogue =
      it.As<Expression::Element>() != nullptr || it.As<Expression::View>() != nullptr;
  auto epilogue = may_end_epilogue ? FindEpilogue(expressions_, reads_, id) : std::nullopt;
  // A kernel that reads a stored view looks through it, so what the view shows may be needed too.
  const auto is_read_already = [&](int32_t covered) {
    return covered != id && RootOf(covered) != kNone;
  };
  if (epilogue.has_value() && std::ranges::none_of(epilogue->covered, is_read_already)) {
    for (const int32_t covered : epilogue->covered) {
      states_[covered].passed_over = true;
      states_[covered].root = id;
    }
    epilogues_.emplace(id, *std::move(epilogue));
  } else if (may_end_epilogue || it.As<Expression::Reduce>() != nullptr ||
             it.As<Expression::Literal>() != nullptr || it.As<Expression::Positions>() != nullptr) {
    return VisitMap(id);
  }
  const absl::InlinedVector<int32_t, 4> named = NamedInputsOf(id);
  const absl::InlinedVector<int32_t, 4> read = InputsOf(id);
  for (size_t i = 0; i < read.size(); ++i) {
    MarkViews(named[i], read[i], id);
    states_[read[i]].stored = true;
  }
}

void Fusion::VisitMap(int32_t id) {
  const Expression& it = expressions_[id];
  auto [shape, view, reduction] = PassOf(id);
  const bool reduces = reduction.has_value();
  const int64_t elements = ElementCount(shape);
  states_[id].pass = static_cast<int32_t>(passes_.size());
  passes_.push_back({.shape = std::move(shape),
                     .elements = elements,
                     .takes_totals = !reduces,
                     .reduces = reduces});
  if (it.As<Expression::Element>() == nullptr) {
    return Read({reduces ? it.inputs[0] : id, std::move(view)}, id);
  }
  states_[id].view = std::move(view);
  passes_.back().inputs = 1;
  Join(id, id);
}

// An element op was one of the kernel's inputs, and its own inputs take its place. A total stays
// one.
void Fusion::Join(int32_t id, int32_t root) {
  const Expression& it = expressions_[id];
  GrowingPass& pass = passes_[states_[root].pass];
  states_[id].next_member = std::exchange(pass.first_member, id);
  const RowMark mark = lookahead_.RowsOf(id);
  if (it.As<Expression::Reduce>() != nullptr) {
    ++pass.totals;
    pass.row_length = mark.length;
  } else {
    --pass.inputs;
    ++pass.instructions;
    if (CanFail(it)) pass.takes_totals = false;
    if (pass.takes_totals && mark.length != 0 && !mark.per_row) pass.row_length = mark.length;
  }
  const Reading member{id, states_[id].view};
  for (size_t i = 0; i < it.inputs.size(); ++i) Read(OperandOf(member, i, pass.shape), root);
}

void Fusion::Read(Reading reading, int32_t root) {
  GrowingPass& pass = passes_[states_[root].pass];
  const int32_t named = reading.id;
  reading = LookThrough(expressions_, std::move(reading), pass.shape, expressions_[root].pin_class);
  MarkViews(named, reading.id, root);
  const Expression& it = expressions_[reading.id];
  State& state = states_[reading.id];
  if (WidensOnReading(reading.id, root)) {
    state.passed_over = true;
    state.root = root;
    ++pass.instructions;
    return Read({it.inputs[0], std::move(reading.view)}, root);
  }
  const size_t added = state.root == root && state.view == reading.view ? 0 : 1;
  if (IsImmediate(reading.id, root)) {
    (it.Scalar().has_value() ? pass.instructions : pass.inputs) += added;
  } else {
    pass.inputs += added;
    const bool may_join =
        it.pin_class == expressions_[root].pin_class &&
        (it.As<Expression::Element>() != nullptr || it.As<Expression::Reduce>() != nullptr);
    state.stored = state.stored || !may_join || (added == 1 && state.root != kNone);
  }
  state.root = root;
  state.view = std::move(reading.view);
}

// So that their nodes can be accounted for.
void Fusion::MarkViews(int32_t from, int32_t to, int32_t root) {
  for (; from != to; from = expressions_[from].inputs[0]) {
    if (!states_[from].stored) states_[from].root = root;
  }
}

}  // namespace gpuyard::server
