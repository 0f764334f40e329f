#include <algorithm>
#include <cmath>

#include "server/graph/attention.h"
#include "server/graph/readings.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxCovered = 48;
constexpr int kMaxMaskDepth = 6;
// A scale moves to after the first product, so it must be too mild to decide whether that
// overflows.
constexpr double kMaxScale = 4096;
// The folder does not remember what it has refused, and may walk far to find out.
constexpr int kMaxRefusals = 256;

// Walks from the second product back to the first. Each step gives kNone if it does not match.
class AttentionWalk {
 public:
  AttentionWalk(const Expressions& store, AttentionFinder& finder, int32_t last)
      : store_(store),
        finder_(finder),
        last_(store[last]),
        shape_(store[last_.inputs[0]].type.shape) {}

  std::optional<AttentionMatch> Match(std::span<const int32_t> reads) && {
    int32_t id = Enter(last_.inputs[0]);
    if (IsOp(id, ElementOp::kWhere)) id = BehindNanGuard(id);
    id = BehindSoftmax(id);
    if (IsOp(id, ElementOp::kAdd) || IsOp(id, ElementOp::kWhere)) {
      const size_t first = IsOp(id, ElementOp::kAdd) ? 0 : 1;
      match_.masking = id;
      const AttentionMatch before = match_;
      for (const size_t side : {first, first + 1}) {
        match_ = before;
        match_.scores_side = side;
        if (FindScores(Input(id, side)) && MaskSuits() && IsClosed(reads)) return match_;
      }
      return std::nullopt;
    }
    if (FindScores(id) && IsClosed(reads)) return std::move(match_);
    return std::nullopt;
  }

 private:
  bool IsOp(int32_t id, ElementOp op) const {
    const auto* element = id == kNone ? nullptr : store_[id].As<Expression::Element>();
    return element != nullptr && element->op == op;
  }

  // Covers the expression, and passes over the casts and the views that change nothing.
  int32_t Enter(int32_t id) {
    for (; match_.covered.size() < kMaxCovered; id = store_[id].inputs[0]) {
      const Expression& it = store_[id];
      if (it.pin_class != last_.pin_class) break;
      if (std::ranges::count(match_.covered, id) == 0) match_.covered.push_back(id);
      const bool same = KeepsOrder(store_, id) && store_[it.inputs[0]].type.shape == it.type.shape;
      if (!same && !CastsWithin(store_, id, last_.type.dtype)) return id;
    }
    return kNone;
  }

  int32_t Input(int32_t id, size_t index) { return Enter(store_[id].inputs[index]); }

  bool IsZero(int32_t id) const {
    while (store_[id].As<Expression::View>() != nullptr || IsOp(id, ElementOp::kCast)) {
      id = store_[id].inputs[0];
    }
    const std::optional<Number> scalar = store_[id].Scalar();
    return scalar.has_value() && scalar->real == 0 && scalar->integer == 0;
  }

  // Where(Not(Equal(x, x)), 0, x).
  int32_t BehindNanGuard(int32_t id) {
    const int32_t weights = Input(id, 2);
    const int32_t is_nan = Input(id, 0);
    if (!IsZero(store_[id].inputs[1]) || !IsOp(is_nan, ElementOp::kEqual) ||
        !IsZero(store_[is_nan].inputs[1])) {
      return kNone;
    }
    const int32_t same = Input(is_nan, 0);
    if (!IsOp(same, ElementOp::kEqual) || Input(same, 0) != weights || Input(same, 1) != weights) {
      return kNone;
    }
    match_.zero_for_nan = true;
    return weights;
  }

  // What `id` reduces over the keys. Exporters may drop that axis and put it back.
  int32_t BehindReduction(int32_t id, Reduction::Op op) {
    if (id == kNone || store_[id].type.shape.empty()) return kNone;
    const Shape& shape = store_[id].type.shape;
    while (id != kNone && KeepsOrder(store_, id)) id = Input(id, 0);
    const auto* reduce = id == kNone ? nullptr : store_[id].As<Expression::Reduce>();
    const bool matches = reduce != nullptr && reduce->op == op &&
                         reduce->axes == 1U << (shape_.size() - 1) &&
                         store_[id].type.shape == shape;
    return matches ? Input(id, 0) : kNone;
  }

  // exp(x - max(x)) / sum(exp(x - max(x))).
  int32_t BehindSoftmax(int32_t id) {
    if (!IsOp(id, ElementOp::kDiv)) return kNone;
    const int32_t powers = Input(id, 0);
    if (!IsOp(powers, ElementOp::kExp) ||
        BehindReduction(Input(id, 1), Reduction::Op::kSum) != powers) {
      return kNone;
    }
    const int32_t shifted = Input(powers, 0);
    if (!IsOp(shifted, ElementOp::kSub)) return kNone;
    const int32_t x = Input(shifted, 0);
    return BehindReduction(Input(shifted, 1), Reduction::Op::kMax) == x ? x : kNone;
  }

  bool TurnsMatricesRound(int32_t id) const {
    const auto* view = store_[id].As<Expression::View>();
    if (view == nullptr) return false;
    Shape turned = shape_;
    std::swap(turned.end()[-2], turned.back());
    IndexMap map = IdentityMap(shape_);
    std::swap(map.end()[-2], map.back());
    return view->map == map && store_[store_[id].inputs[0]].type.shape == turned;
  }

  bool FindScores(int32_t id) {
    while (id != kNone && store_[id].type.shape == shape_) {
      const std::optional<std::pair<int32_t, double>> scaled = finder_.AsScaled(id);
      if (!scaled.has_value()) break;
      match_.scale *= scaled->second;
      id = Enter(scaled->first);
    }
    if (id == kNone || store_[id].type.shape != shape_) return false;
    match_.transposed = TurnsMatricesRound(id);
    if (match_.transposed) id = Input(id, 0);
    const auto* product = id == kNone ? nullptr : store_[id].As<Expression::Product>();
    if (product == nullptr) return false;
    const Expression& scores = store_[id];
    match_.scores = id;
    match_.scale *= product->alpha;
    return scores.inputs.size() == 2 && scores.type.dtype == last_.type.dtype &&
           store_[scores.inputs[0]].type.shape.back() <= AttentionKernel::kMaxDepth &&
           match_.scale >= 1 / kMaxScale && match_.scale <= kMaxScale;
  }

  // The kernel takes its mask in its own dtype.
  bool MaskSuits() const {
    const Expression& masking = store_[match_.masking];
    const DType dtype = last_.type.dtype;
    if (IsOp(match_.masking, ElementOp::kWhere)) {
      const int32_t fill =
          SameBytesAs(store_, masking.inputs[3 - match_.scores_side], masking.pin_class);
      const std::optional<Number> scalar = store_[fill].Scalar();
      // The mask's 0 says that a score stays. A fill beyond a half dtype acts like its lowest
      // value.
      return scalar.has_value() && scalar->real <= -1 &&
             (Convert(*scalar, masking.type.dtype, dtype) == *scalar || scalar->real < -1e4);
    }
    if (masking.type.dtype == dtype) return true;
    // A model's own mask has the half dtype, although half_precision.h hands it on as float32.
    const int32_t next = match_.masking + 1;
    const bool half_in_model = store_.graph().nodes[masking.node].from_model &&
                               store_[next].node == masking.node &&
                               store_[next].type.dtype == dtype;
    return half_in_model || IsMadeOfHalves(masking.inputs[1 - match_.scores_side], kMaxMaskDepth);
  }

  // Whether a float32 mask only moves, chooses and adds values that the kernel's dtype holds.
  bool IsMadeOfHalves(int32_t id, int depth) const {
    const Expression& it = store_[id];
    const DType dtype = last_.type.dtype;
    if (const std::optional<Number> scalar = it.Scalar()) {
      return Convert(*scalar, it.type.dtype, dtype) == *scalar;
    }
    if (CastsWithin(store_, id, dtype)) return true;
    const bool moves = it.As<Expression::View>() != nullptr ||
                       it.As<Expression::Reshape>() != nullptr || it.As<ConcatKernel>() != nullptr;
    const bool chooses = IsOp(id, ElementOp::kWhere);
    return depth > 0 && it.inputs.size() <= 3 && (moves || chooses || IsOp(id, ElementOp::kAdd)) &&
           std::all_of(it.inputs.begin() + (chooses ? 1 : 0), it.inputs.end(),
                       [&](int32_t input) { return IsMadeOfHalves(input, depth - 1); });
  }

  // Whether all that read the covered expressions are covered too.
  bool IsClosed(std::span<const int32_t> reads) const {
    int64_t outside = -1;
    for (const int32_t id : match_.covered) {
      outside += reads[id];
      if (id == match_.scores) continue;
      for (size_t i = 0; i < store_[id].inputs.size(); ++i) {
        if (id == match_.masking && i != match_.scores_side) continue;
        outside -= std::ranges::count(match_.covered, store_[id].inputs[i]);
      }
    }
    return outside == 0;
  }

  const Expressions& store_;
  AttentionFinder& finder_;
  const Expression& last_;
  const Shape& shape_;  // Of the weights.
  AttentionMatch match_;
};

}  // namespace

bool CastsWithin(const Expressions& store, int32_t id, DType dtype) {
  const auto* element = store[id].As<Expression::Element>();
  if (element == nullptr || element->op != ElementOp::kCast || !IsHalf(dtype)) return false;
  const DType from = store[store[id].inputs[0]].type.dtype;
  const DType to = store[id].type.dtype;
  return (from == dtype && to == DType::kFloat32) || (from == DType::kFloat32 && to == dtype);
}

std::optional<AttentionMatch> AttentionFinder::Match(int32_t last, std::span<const int32_t> reads) {
  const Expression& it = store_[last];
  const auto* product = it.As<Expression::Product>();
  if (product == nullptr || product->alpha != 1 || it.inputs.size() != 2 ||
      (it.type.dtype != DType::kFloat32 && !IsHalf(it.type.dtype)) ||
      ElementCount(it.type.shape) == 0 || it.type.shape.back() > AttentionKernel::kMaxDepth) {
    return std::nullopt;
  }
  return AttentionWalk(store_, *this, last).Match(reads);
}

// Older exporters work a scale out from a shape.
std::optional<double> AttentionFinder::ConstantOf(int32_t id) {
  if (ElementCount(store_[id].type.shape) != 1) return std::nullopt;
  if (const std::optional<Number> scalar = store_[id].Scalar()) return scalar->real;
  if (refusals_ == kMaxRefusals) return std::nullopt;
  const absl::StatusOr<std::vector<Number>> folded = folder_.Evaluate(id);
  if (folded.ok()) return folded->front().real;
  ++refusals_;
  return std::nullopt;
}

std::optional<std::pair<int32_t, double>> AttentionFinder::AsScaled(int32_t id) {
  const Expression& it = store_[id];
  const auto* element = it.As<Expression::Element>();
  if (element == nullptr || !IsFloating(it.type.dtype)) return std::nullopt;
  const bool divides = element->op == ElementOp::kDiv;
  if (!divides && element->op != ElementOp::kMul) return std::nullopt;
  for (size_t side = 0; side < (divides ? 1U : 2U); ++side) {
    const std::optional<double> constant = ConstantOf(it.inputs[1 - side]);
    if (constant.has_value() && *constant >= 1 / kMaxScale && *constant <= kMaxScale) {
      return std::pair(it.inputs[side], divides ? 1 / *constant : *constant);
    }
  }
  return std::nullopt;
}

}  // namespace gpuyard::server
