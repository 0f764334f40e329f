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

}  // namespace

// From the outputs back, so that all of an expression's readers are settled before it.
Fusion::Fusion(const Expressions& expressions, std::span<const int32_t> outputs)
    : expressions_(expressions), states_(expressions.size()) {
  for (const int32_t output : outputs) states_[output].stored = true;
  for (int32_t id = expressions.size(); id-- > 0;) {
    State& state = states_[id];
    if (!state.stored && state.root != kNone &&
        expressions[id].As<Expression::Element>() != nullptr) {
      state.stored = !FitsIn(id, state.root);
      if (!state.stored) Join(id, state.root);
    }
    if (state.stored) VisitRoot(id);
  }
}

bool Fusion::IsMap(const Expression& root) {
  return root.As<Expression::Element>() != nullptr || root.As<Expression::View>() != nullptr ||
         root.As<Expression::Reduce>() != nullptr || root.As<Expression::Literal>() != nullptr ||
         root.As<Expression::Positions>() != nullptr;
}

Pass Fusion::PassOf(int32_t root) const {
  const Expression& it = expressions_[root];
  const auto* reduce = it.As<Expression::Reduce>();
  if (reduce == nullptr) return {it.type.shape, IdentityMap(it.type.shape)};
  // The reduced axes move together, and up to the last of them.
  const Shape& input = expressions_[it.inputs[0]].type.shape;
  Pass pass{.map = IndexMap(input.size()),
            .reduction = Reduction{.op = reduce->op, .last_index = reduce->last_index}};
  const auto append = [&](size_t axis) {
    pass.map[axis] = Along(std::ssize(pass.shape), input[axis]);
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
  for (int32_t id = states_[root].first_member; id != kNone; id = states_[id].next_member) {
    members.push_back({id, states_[id].map});
  }
  return members;
}

bool Fusion::IsImmediate(int32_t id, int32_t root) const {
  const Expression& it = expressions_[id];
  return it.pin_class == expressions_[root].pin_class &&
         (it.As<Expression::Positions>() != nullptr || it.Scalar().has_value());
}

Reading Fusion::LookThrough(Reading reading, int32_t root) const {
  for (;;) {
    const Expression& it = expressions_[reading.id];
    const auto* view = it.As<Expression::View>();
    if (view == nullptr || it.pin_class != expressions_[root].pin_class) return reading;
    reading = {it.inputs[0], Compose(view->map, reading.map)};
  }
}

Reading Fusion::InputOf(const Reading& member, size_t index) const {
  const Expression& element = expressions_[member.id];
  const int32_t input = element.inputs[index];
  const Shape& shape = expressions_[input].type.shape;
  if (shape == element.type.shape) return {input, member.map};
  return {input, Compose(BroadcastMap(shape, member.map.size()), member.map)};
}

std::pair<int32_t, MatrixView> Fusion::MatrixOf(int32_t product, size_t operand) const {
  const int32_t input = expressions_[product].inputs[operand];
  const Shape& shape = expressions_[input].type.shape;
  const auto matrices = [&](const Reading& reading) {
    return AsMatrices(Locate(reading.map, expressions_[reading.id].type.shape, shape.size()), shape,
                      expressions_[product].type.shape.size() - 2);
  };
  const Reading direct{input, IdentityMap(shape)};
  const Reading behind = LookThrough(direct, product);
  if (const std::optional<MatrixView> view = matrices(behind)) return {behind.id, *view};
  return {input, *matrices(direct)};
}

bool Fusion::FitsIn(int32_t id, int32_t root) const {
  const Expression& it = expressions_[id];
  const State& kernel = states_[root];
  return it.pin_class == expressions_[root].pin_class &&
         kernel.elements <= std::max(kTinyPass, ElementCount(it.type.shape)) &&
         kernel.inputs - 1 + it.inputs.size() <= MapKernel::kMaxInputs &&
         kernel.instructions + 1 + it.inputs.size() <= MapKernel::kMaxInstructions;
}

void Fusion::VisitRoot(int32_t id) {
  const Expression& it = expressions_[id];
  if (!IsMap(it)) {
    for (size_t i = 0; i < it.inputs.size(); ++i) {
      const bool is_matrix = i < 2 && it.As<Expression::Product>() != nullptr;
      const int32_t read = is_matrix ? MatrixOf(id, i).first : it.inputs[i];
      MarkViews(it.inputs[i], read, id);
      states_[read].stored = true;
    }
    return;
  }
  Pass pass = PassOf(id);
  State& state = states_[id];
  state.elements = ElementCount(pass.shape);
  if (it.As<Expression::Element>() == nullptr) {
    return Read({pass.reduction.has_value() ? it.inputs[0] : id, std::move(pass.map)}, id);
  }
  state.map = std::move(pass.map);
  state.inputs = 1;
  Join(id, id);
}

// It was one of the kernel's inputs, and its own inputs take its place.
void Fusion::Join(int32_t id, int32_t root) {
  State& kernel = states_[root];
  states_[id].next_member = std::exchange(kernel.first_member, id);
  --kernel.inputs;
  ++kernel.instructions;
  const Reading member{id, states_[id].map};
  for (size_t i = 0; i < expressions_[id].inputs.size(); ++i) Read(InputOf(member, i), root);
}

void Fusion::Read(Reading reading, int32_t root) {
  const int32_t named = reading.id;
  reading = LookThrough(std::move(reading), root);
  MarkViews(named, reading.id, root);
  const Expression& it = expressions_[reading.id];
  State& state = states_[reading.id];
  if (state.root == root && state.map == reading.map) return;
  if (IsImmediate(reading.id, root)) {
    ++(it.Scalar().has_value() ? states_[root].instructions : states_[root].inputs);
  } else {
    ++states_[root].inputs;
    state.stored = state.stored || state.root != kNone || it.As<Expression::Element>() == nullptr;
  }
  state.root = root;
  state.map = std::move(reading.map);
}

// So that their nodes can be accounted for.
void Fusion::MarkViews(int32_t from, int32_t to, int32_t root) {
  for (; from != to; from = expressions_[from].inputs[0]) states_[from].root = root;
}

}  // namespace gpuyard::server
