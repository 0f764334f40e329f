#include <algorithm>
#include <cmath>

#include "server/graph/attention.h"
#include "server/graph/products.h"
#include "server/graph/readings.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxOperandSteps = 32;
constexpr int kMaxScales = 2;

// How many query heads share one of the operand's heads, if a broadcast behind it repeats them.
int64_t RepeatsBehind(Value x, int64_t heads) {
  for (size_t step = 0; step < kMaxOperandSteps && !x.expression().inputs.empty(); ++step) {
    const Value input = x.input(0);
    if (input.count() != x.count()) {
      const bool repeats = x.expression().As<Expression::View>() != nullptr && input.count() > 0 &&
                           x.count() % input.count() == 0 &&
                           heads % (x.count() / input.count()) == 0;
      return repeats ? x.count() / input.count() : 1;
    }
    x = input;
  }
  return 1;
}

// The mask that the kernel takes for an Add or a Where.
Value MaskOf(const AttentionMatch& match, const Expression& masking, DType dtype,
             absl::FunctionRef<Value(int32_t)> current) {
  const double lowest = dtype == DType::kFloat16 ? -65504 : -0x1.fep127;
  if (masking.inputs.size() == 3) {
    const Value condition = current(masking.inputs[0]);
    Expressions& store = condition.store();
    const int32_t named = masking.inputs[3 - match.scores_side];
    Number number = *store[SameBytesAs(store, named, masking.pin_class)].Scalar();
    if (IsHalf(dtype) && std::isfinite(number.real)) number.real = std::max(number.real, lowest);
    const Value fill = Literal(store, dtype, Convert(number, masking.type.dtype, dtype));
    const Value zero = Literal(fill, 0);
    return match.scores_side == 1 ? Where(condition, zero, fill) : Where(condition, fill, zero);
  }
  const Value mask = current(masking.inputs[1 - match.scores_side]);
  if (mask.dtype() == dtype) return mask;
  const Reading behind = LookThrough(mask.store(), {mask.id(), DenseView(mask.shape())},
                                     mask.shape(), masking.pin_class);
  if (CastsWithin(mask.store(), behind.id, dtype)) return Cast(mask, dtype);
  // What is finite stays finite.
  const Value infinite = Equal(Apply(ElementOp::kAbs, mask), INFINITY);
  return Cast(Where(infinite, mask, Min(Max(mask, lowest), -lowest)), dtype);
}

class AttentionBuilder {
 public:
  enum class Role : uint8_t { kScaled, kValues, kMask };

  AttentionBuilder(AttentionFinder& finder, const Expression& last, int64_t repeats,
                   std::vector<int32_t>& covered)
      : finder_(finder),
        last_(last),
        batch_(last.type.shape.begin(), last.type.shape.end() - 2),
        repeats_(repeats),
        covered_(covered) {}

  double scale() const { return scale_; }

  // The kernel's loops over the batch, in which the heads are two axes if they are repeated.
  Shape Loops() const {
    Shape loops = batch_;
    if (repeats_ > 1)
      loops.insert(loops.end() - 1, std::exchange(loops.back(), repeats_) / repeats_);
    return loops;
  }

  // From a stride for each axis of the result.
  Strides InLoops(Strides strides) const {
    if (repeats_ == 1) return strides;
    const int64_t outer = batch_.back() == repeats_ ? 0 : strides.end()[-3] * repeats_;
    strides.insert(strides.end() - 3, outer);
    return strides;
  }

  // Finds the matrices of `x` as far behind its views and scales as the kernel can read them.
  Value Read(Value x, int64_t rows, Role role, AttentionKernel::Rows& found) {
    Expressions& store = x.store();
    const int64_t columns = x.shape().back();
    Shape shape = batch_;
    shape.insert(shape.end(), {rows, columns});
    std::optional<Reading> at = Reading{x.id(), {0, InLoops(BroadcastStrides(x.shape(), shape))}};
    shape = Loops();
    shape.insert(shape.end(), {rows, columns});

    std::vector<int32_t> passed;
    double scale = scale_;
    for (int scales = 0, steps = 0; at.has_value() && std::cmp_less(steps, kMaxOperandSteps);
         ++steps) {
      const Expression& it = store[at->id];
      const Strides& strides = at->view.strides;
      const int64_t down = rows == 1 ? columns : strides.end()[-2];
      if (it.type.dtype == last_.type.dtype && std::ranges::min(strides) >= 0 &&
          (columns == 1 || strides.back() == 1) &&
          (down >= columns || (down == 0 && role == Role::kMask))) {
        x = {store, at->id};
        found = {at->view.offset, {strides.begin(), strides.end() - 2}, down};
        scale_ = scale;
        covered_.insert(covered_.end(), passed.begin(), passed.end());
        passed.clear();
      }
      if (it.pin_class != last_.pin_class) break;
      passed.push_back(at->id);
      if (it.As<Expression::View>() != nullptr || it.As<Expression::Reshape>() != nullptr) {
        at = InputOf(store, *at, 0, shape);
      } else if (role != Role::kValues && CastsWithin(store, at->id, last_.type.dtype)) {
        at->id = it.inputs[0];
      } else {
        const auto scaled = role == Role::kScaled && scales++ < kMaxScales
                                ? finder_.AsScaled(at->id)
                                : std::nullopt;
        if (!scaled.has_value()) break;
        at->id = scaled->first;
        scale *= scaled->second;
      }
    }
    return x;
  }

 private:
  AttentionFinder& finder_;
  const Expression& last_;
  const Shape batch_;
  const int64_t repeats_;
  std::vector<int32_t>& covered_;
  double scale_ = 1;
};

void MergeLoops(AttentionKernel& kernel) {
  std::vector<AttentionKernel::Rows*> all = {&kernel.q, &kernel.k, &kernel.v, &kernel.output};
  if (kernel.mask.has_value()) all.push_back(&*kernel.mask);
  std::vector<Strides> strides;
  strides.reserve(all.size());
  for (AttentionKernel::Rows* rows : all) strides.push_back(std::move(rows->batch_strides));
  MergeDimensions(kernel.batch, strides);
  for (size_t i = 0; i < all.size(); ++i) all[i]->batch_strides = std::move(strides[i]);
}

}  // namespace

Value AttentionFinder::Build(const AttentionMatch& match, int32_t last, const Integers& order,
                             absl::FunctionRef<Value(int32_t)> current,
                             std::vector<int32_t>& covered) {
  using Role = AttentionBuilder::Role;
  const Expression& result = store_[last];
  const Shape& shape = result.type.shape;
  Value q = current(store_[match.scores].inputs[0]);
  Value k = TransposeMatrices(current(store_[match.scores].inputs[1]));
  if (match.transposed) std::swap(q, k);
  const Value v = current(result.inputs[1]);

  AttentionBuilder builder(*this, result, shape.size() > 2 ? RepeatsBehind(v, shape.end()[-3]) : 1,
                           covered);
  AttentionKernel kernel{.dtype = result.type.dtype,
                         .batch = builder.Loops(),
                         .queries = shape.end()[-2],
                         .keys = v.shape().end()[-2],
                         .depth = q.shape().back(),
                         .value_depth = shape.back(),
                         .zero_for_nan = match.zero_for_nan};
  std::vector<Value> inputs = {builder.Read(q, kernel.queries, Role::kScaled, kernel.q),
                               builder.Read(k, kernel.keys, Role::kScaled, kernel.k),
                               builder.Read(v, kernel.keys, Role::kValues, kernel.v)};
  kernel.scale = match.scale * builder.scale();
  if (match.masking != kNone) {
    const Value mask = MaskOf(match, store_[match.masking], kernel.dtype, current);
    Shape whole_rows = mask.rank() == 0 ? Shape{1} : mask.shape();
    whole_rows.back() = kernel.keys;
    inputs.push_back(builder.Read(Broadcast(mask, std::move(whole_rows)), kernel.queries,
                                  Role::kMask, kernel.mask.emplace(AttentionKernel::Rows())));
    kernel.mask_replaces = store_[match.masking].inputs.size() == 3;
  }

  Shape stored(shape.size());
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= stored[i]) {
    stored[i] = shape[order[i]];
    strides[order[i]] = stride;
  }
  strides = builder.InLoops(std::move(strides));
  kernel.output = {0, {strides.begin(), strides.end() - 2}, strides.end()[-2]};
  MergeLoops(kernel);
  return Make(store_, std::move(kernel), {result.type.dtype, std::move(stored)}, inputs);
}

}  // namespace gpuyard::server
