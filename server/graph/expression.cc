#include "server/graph/expression.h"

#include <absl/hash/hash.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

// One short node can ask for thousands, so that a small request could otherwise fill the memory.
constexpr size_t kSpareExpressions = size_t{1} << 20;
constexpr size_t kExpressionsPerNode = 16;

// Covers what can differ between many expressions of one form on the same inputs.
size_t HashOfDetails(const Expression& it) {
  if (const auto* element = it.As<Expression::Element>()) return static_cast<size_t>(element->op);
  if (const auto* literal = it.As<Expression::Literal>()) {
    return absl::HashOf(literal->number.integer, std::bit_cast<int64_t>(literal->number.real));
  }
  if (const auto* source = it.As<Expression::Source>()) {
    return absl::HashOf(source->feed, source->bytes());
  }
  if (const auto* view = it.As<Expression::View>()) {
    size_t hash = 0;
    for (const AxisMap& axis : view->map)
      hash = absl::HashOf(hash, axis.along, axis.step, axis.start);
    return hash;
  }
  if (const auto* reduce = it.As<Expression::Reduce>()) return reduce->axes;
  if (const auto* product = it.As<Expression::Product>()) return absl::HashOf(product->alpha);
  if (const auto* sort = it.As<SortKernel>()) return absl::HashOf(sort->needed);
  if (const auto* attention = it.As<AttentionKernel>()) return absl::HashOf(attention->q.offset);
  const auto* random = it.As<RandomUniformKernel>();
  return random == nullptr ? 0 : absl::HashOf(random->seed, random->low, random->scale);
}

}  // namespace

std::string_view Expression::Source::bytes() const {
  if (!value.has_value()) return {};
  return {reinterpret_cast<const char*>(value->bytes().data()), value->bytes().size()};
}

bool Expression::Source::operator==(const Source& other) const {
  return feed == other.feed && bytes() == other.bytes();
}

std::optional<Number> Expression::Scalar() const {
  if (const auto* literal = As<Literal>()) return literal->number;
  const auto* source = As<Source>();
  if (source == nullptr || source->feed != kNone || ElementCount(type.shape) != 1) return {};
  return ElementAt(source->value->bytes().data(), type.dtype, 0);
}

size_t Expressions::ByContent::operator()(int32_t id) const {
  const Expression& it = (*all)[id];
  return absl::HashOf(it.inputs, it.type.shape, it.pin_class, HashOfDetails(it));
}

bool Expressions::ByContent::operator()(int32_t a, int32_t b) const {
  const Expression& first = (*all)[a];
  const Expression& second = (*all)[b];
  return first.inputs == second.inputs && first.pin_class == second.pin_class &&
         first.type == second.type && first.form == second.form;
}

Expressions::Expressions(const Graph& graph, bool unfused)
    : graph_(graph),
      unfused_(unfused),
      distinct_(2 * graph.nodes.size(), ByContent{&all_}, ByContent{&all_}),
      absorber_(graph.nodes.size(), kNone) {}

void Expressions::Begin(int32_t node) {
  node_ = node;
  pin_class_ = unfused_ ? node : graph_.nodes[node].pin_class;
}

void Expressions::BeginRewriting() {
  distinct_.clear();
  rewritten_ = all_.size();
}

int32_t Expressions::Add(Expression expression) {
  Fail(ValidateType(expression.type));
  if (all_.size() - rewritten_ == kSpareExpressions + kExpressionsPerNode * graph_.nodes.size()) {
    Fail(InvalidArgument("LIMIT_EXCEEDED",
                         absl::StrCat("the graph's ops come to more than ", all_.size(),
                                      " simple steps; split it into several jobs"),
                         {{"limit", "steps"}}));
  }
  if (!status_.ok()) std::ranges::fill(expression.type.shape, 1);
  expression.node = node_;
  expression.pin_class = pin_class_;
  all_.push_back(std::move(expression));
  const auto [found, added] = distinct_.insert(size() - 1);
  if (!added) all_.pop_back();
  return *found;
}

bool Expressions::OnlyReadBy(int32_t id, int32_t reader) const {
  const Expression& it = all_[id];
  return it.pin_class == pin_class_ && graph_.nodes[it.node].sole_reader == reader;
}

}  // namespace gpuyard::server
