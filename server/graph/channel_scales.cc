#include "server/graph/channel_scales.h"

#include <algorithm>

#include "server/graph/attention.h"

namespace gpuyard::server {
namespace {

// Which expressions follow from a model's weights and constants alone.
std::vector<bool> FindFixed(const Expressions& store) {
  std::vector<bool> fixed(store.size());
  for (int32_t id = 0; id < store.size(); ++id) {
    const Expression& it = store[id];
    fixed[id] =
        it.As<Expression::Literal>() != nullptr ||
        (store.graph().nodes[it.node].from_model && it.As<RandomUniformKernel>() == nullptr &&
         std::ranges::all_of(it.inputs, [&](int32_t input) { return fixed[input]; }));
  }
  return fixed;
}

// Whether it broadcasts along all of the result's axes but the second.
bool IsPerChannel(const Shape& operand, const Shape& result) {
  if (operand.size() > result.size()) return false;
  return ElementCount(operand) == 1 ||
         (operand.size() + 1 >= result.size() && ElementCount(operand) == result[1] &&
          operand.end()[1 - std::ssize(result)] == result[1]);
}

// The other operand, if `step` adds, subtracts, multiplies or divides `x` by one. Otherwise kNone.
int32_t OperandAfter(const Expression& step, int32_t x) {
  using enum ElementOp;
  const auto* element = step.As<Expression::Element>();
  if (element == nullptr) return kNone;
  const bool commutes = element->op == kAdd || element->op == kMul;
  if (!commutes && element->op != kSub && element->op != kDiv) return kNone;
  if (step.inputs[0] == x) return step.inputs[1];
  return commutes ? step.inputs[0] : kNone;
}

}  // namespace

absl::flat_hash_map<int32_t, ScaledConv> FindScaledConvs(const Expressions& store,
                                                         std::span<const int32_t> sole_readers) {
  const std::vector<bool> fixed = FindFixed(store);
  absl::flat_hash_map<int32_t, ScaledConv> found;
  for (int32_t id = 0; id < store.size(); ++id) {
    const Expression& conv = store[id];
    if (conv.As<ConvKernel>() == nullptr || ElementCount(conv.type.shape) == 0 ||
        !std::all_of(conv.inputs.begin() + 1, conv.inputs.end(),
                     [&](int32_t input) { return fixed[input]; })) {
      continue;
    }
    ScaledConv chain = {id};
    size_t length = 0;  // Up to the last step that has the convolution's dtype.
    bool scales = false;
    for (int32_t next = sole_readers[id]; next != kNone; next = sole_readers[next]) {
      const Expression& step = store[next];
      if (step.pin_class != conv.pin_class) break;
      if (!CastsWithin(store, next, conv.type.dtype)) {
        const int32_t operand = OperandAfter(step, chain.back());
        if (operand == kNone || !fixed[operand] ||
            !IsPerChannel(store[operand].type.shape, conv.type.shape)) {
          break;
        }
        scales = true;
      }
      chain.push_back(next);
      if (scales && step.type.dtype == conv.type.dtype) length = chain.size();
    }
    if (length == 0) continue;
    chain.resize(length);
    const int32_t last = chain.back();
    found[last] = std::move(chain);
  }
  return found;
}

std::pair<Value, Value> FoldScales(const ScaledConv& chain, const Expressions& store,
                                   absl::FunctionRef<Value(int32_t)> current) {
  const Expression& conv = store[chain[0]];
  const Value filters = current(conv.inputs[1]);
  Value scaled = Widen(filters);
  Value bias = conv.inputs.size() == 3 ? Widen(current(conv.inputs[2])) : Literal(scaled, 0);
  bool scales = false;
  for (size_t i = 1; i < chain.size(); ++i) {
    const int32_t named = OperandAfter(store[chain[i]], chain[i - 1]);
    if (named == kNone) continue;
    const ElementOp op = store[chain[i]].As<Expression::Element>()->op;
    const Value operand = Widen(current(named));
    bias = Apply(op, bias, Reshape(operand, {operand.count()}));
    if (op == ElementOp::kAdd || op == ElementOp::kSub) continue;
    Shape per_filter(filters.rank(), 1);
    per_filter[0] = operand.count();
    scaled = Apply(op, scaled, Reshape(operand, std::move(per_filter)));
    scales = true;
  }
  return {scales ? Cast(scaled, filters.dtype()) : filters,
          Broadcast(Cast(bias, filters.dtype()), {filters.shape()[0]})};
}

}  // namespace gpuyard::server
