#include "server/graph/rewriting.h"

#include <algorithm>

#include "server/graph/attention.h"
#include "server/graph/channel_scales.h"
#include "server/graph/layouts.h"
#include "server/graph/readings.h"

namespace gpuyard::server {
namespace {

// An attention writes its axes in the order that the transpose after it has, which then copies
// nothing. Reshapes may lie between the two.
Integers OutputOrder(const Expressions& store, int32_t id, std::span<const int32_t> sole_readers) {
  const Shape& shape = store[id].type.shape;
  Strides strides(shape.size());
  int32_t reader = sole_readers[id];
  while (reader != kNone && KeepsOrder(store, reader)) reader = sole_readers[reader];
  if (const auto* view = reader == kNone ? nullptr : store[reader].As<Expression::View>()) {
    const StridedView dense = DenseView(store[reader].type.shape);
    StridedView places;
    for (const AxisMap& axis : view->map) {
      places.strides.push_back(axis.along == kNone ? 0 : dense.strides[axis.along]);
    }
    const Shape& read = store[store[reader].inputs[0]].type.shape;
    if (auto own = Compose(places, read, DenseView(shape), shape)) strides = own->strides;
  }
  for (int64_t& stride : strides) stride *= 2;
  strides.back() = 1;
  return OrderOfStrides(std::move(strides));
}

}  // namespace

Rewriting Rewrite(Expressions& store, Folder& folder, std::span<int32_t> roots) {
  const int32_t count = store.size();
  const std::vector<int32_t> reads = CountReads(store, roots);
  AttentionFinder finder(store, folder);
  absl::flat_hash_map<int32_t, AttentionMatch> matches;
  bool has_windows = false;
  for (int32_t id = 0; id < count; ++id) {
    if (reads[id] == 0) continue;
    const Expression& it = store[id];
    has_windows = has_windows || it.As<ConvKernel>() != nullptr || it.As<PoolKernel>() != nullptr;
    std::optional<AttentionMatch> match = finder.Match(id, reads);
    if (match.has_value() && !matches.contains(match->scores)) matches[id] = *std::move(match);
  }
  if (!has_windows && matches.empty()) return {};

  std::vector<int32_t> sole_readers(count, kNone);
  for (int32_t id = 0; id < count; ++id) {
    for (const int32_t input : store[id].inputs) {
      if (reads[id] > 0 && reads[input] == 1) sole_readers[input] = id;
    }
  }

  const auto scaled_convs = FindScaledConvs(store, sole_readers);

  store.BeginRewriting();
  Rewriting rewriting{.successors = std::vector(count, kNone)};
  Layouts layouts(store, has_windows);
  const auto current = [&](int32_t id) { return layouts.Plain(id); };
  const auto successors_of = [&](std::vector<int32_t> ids) {
    for (int32_t& id : ids) id = rewriting.successors[id];
    return ids;
  };
  for (int32_t id = 0; id < count && store.status().ok(); ++id) {
    if (reads[id] == 0) continue;
    store.Begin(store[id].node);
    std::vector<int32_t> covered;
    if (const auto match = matches.find(id); match != matches.end()) {
      covered = successors_of(match->second.covered);
      Integers order = OutputOrder(store, id, sole_readers);
      const Value attention = finder.Build(match->second, id, order, current, covered);
      layouts.Set(id, attention, std::move(order));
    } else if (const auto scaled = scaled_convs.find(id); scaled != scaled_convs.end()) {
      const ScaledConv& chain = scaled->second;
      covered = successors_of({chain.begin(), chain.end() - 1});
      const auto [filters, bias] = FoldScales(chain, store, current);
      layouts.RewriteAsConv(id, chain[0], filters, bias);
    } else {
      layouts.Rewrite(id);
    }
    for (const int32_t it : covered) rewriting.covered_by[it] = layouts.Stored(id).id();
    rewriting.successors[id] = layouts.Stored(id).id();
  }
  for (int32_t& root : roots) {
    if (!store.status().ok()) break;
    store.Begin(store[root].node);
    root = layouts.Plain(root).id();
  }
  return rewriting;
}

}  // namespace gpuyard::server
