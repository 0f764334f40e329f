#include <array>
#include <cmath>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"
#include "server/graph/products.h"

namespace gpuyard::server {
namespace {

// As [batch, heads, length, size]. One of three dimensions has its heads side by side in the last.
absl::StatusOr<Value> SplitHeads(const Call& call, Value x, std::string_view attribute) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3) return WrongShape("it takes 3 or 4 dimensions, not ", ShapeText(x.shape()));
  const Shape& shape = x.shape();
  const int64_t heads = call.Has(attribute) ? call.Integer(attribute) : 0;
  if (heads < 1 || shape[2] % heads != 0) {
    return WrongShape("for ", ShapeText(shape), ", give ", attribute, ", which must divide ",
                      shape[2]);
  }
  return Transpose(Reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

// The inverse, if `like` has three dimensions.
Value JoinHeads(Value x, Value like) {
  if (like.rank() == 4) return x;
  const Shape& shape = x.shape();
  return Reshape(Transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

// The keys or the values, after those of earlier calls.
absl::StatusOr<Value> WithPast(const Call& call, Value now, Value past) {
  ASSIGN_OR_RETURN(now, SplitHeads(call, now, "kv_num_heads"));
  return past.present() ? Concatenate(std::array{past, now}, 2) : now;
}

// What the masks add to scores of this shape. Not present if there are none.
absl::StatusOr<Value> ScoreBias(const Call& call, const Shape& scores, DType dtype) {
  Expressions& store = call.store();
  const Value zero = Literal(store, dtype, {});
  const Value hidden = Literal(zero, -INFINITY);
  Value bias = call[3];
  if (bias.present()) {
    bias = bias.dtype() == DType::kBool ? Where(bias, zero, hidden) : Cast(bias, dtype);
    // A mask that is too short hides the remaining keys, and one of length 1 is broadcast.
    if (bias.rank() > 0 && bias.shape().back() != 1 && bias.shape().back() < scores[3]) {
      Shape rest = bias.shape();
      rest.back() = scores[3] - rest.back();
      ASSIGN_OR_RETURN(bias, Concatenate(std::array{bias, Broadcast(hidden, rest)}, -1));
    }
    RETURN_IF_ERROR(CheckBroadcastsTo("attn_mask", bias.shape(), scores));
  }
  const Value key = Positions(store, scores[3]);
  const auto hide_from = [&](Value end) {
    bias = Where(key < end, bias.present() ? bias : zero, hidden);
  };
  if (call.Flag("is_causal")) {
    const int64_t past = call[4].present() ? call[4].shape()[2] : 0;
    hide_from(AlongAxis(Positions(store, scores[2]), 2, 4) + Integer(store, past + 1));
  }
  if (call[6].present()) {
    RETURN_IF_ERROR(CheckShape("nonpad_kv_seqlen", call[6], {scores[0]}));
    hide_from(AlongAxis(Cast(call[6], DType::kInt64), 0, 4));
  }
  return bias;
}

// Gives the heads that share their keys an axis of their own, so that the keys are not copied.
Value GroupHeads(Value x, int64_t groups, int64_t heads) {
  if (groups == heads) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const int64_t members = shape[1] == heads ? heads / groups : 1;
  return Reshape(x, {shape[0], shape[1] / members, members, shape[2], shape[3]});
}

absl::StatusOr<Value> Attention(Call& call) {
  if (call[4].present() != call[5].present()) {
    return Invalid("it takes both past_key and past_value, or neither");
  }
  const int64_t reported = call.Integer("qk_matmul_output_mode");
  if (reported < 0 || reported > 3) return Invalid("qk_matmul_output_mode must be from 0 to 3");
  ASSIGN_OR_RETURN(const Value q, SplitHeads(call, call[0], "q_num_heads"));
  ASSIGN_OR_RETURN(const Value k, WithPast(call, call[1], call[4]));
  ASSIGN_OR_RETURN(const Value v, WithPast(call, call[2], call[5]));
  const int64_t heads = q.shape()[1];
  const int64_t groups = k.shape()[1];
  const Shape shape = {q.shape()[0], heads, q.shape()[2], k.shape()[2]};
  if (groups == 0 || heads < groups || heads % groups != 0) {
    return WrongShape("the ", heads, " query heads must be a multiple of the ", groups,
                      " key heads");
  }
  RETURN_IF_ERROR(CheckShape("the keys", k, {shape[0], groups, shape[3], q.shape()[3]}));
  RETURN_IF_ERROR(CheckShape("the values", v, {shape[0], groups, shape[3], v.shape()[3]}));
  const auto grouped = [&](Value x) { return GroupHeads(x, groups, heads); };
  const double scale = call.Has("scale") ? call.Real("scale") : 1 / std::sqrt(q.shape()[3]);

  std::array<Value, 4> stages;
  stages[0] = Widen(Product(grouped(q), TransposeMatrices(grouped(k)), scale));
  ASSIGN_OR_RETURN(const Value bias, ScoreBias(call, shape, stages[0].dtype()));
  stages[2] = stages[1] = bias.present() ? stages[0] + grouped(bias) : stages[0];
  if (const double cap = call.Real("softcap"); cap > 0) {
    // A hidden key stays hidden.
    stages[2] = Where(Equal(stages[1], -INFINITY), stages[1],
                      Apply(ElementOp::kTanh, stages[1] / cap) * cap);
  }
  ASSIGN_OR_RETURN(stages[3], call.As("Softmax", {stages[2]}));
  const Value mixed = Product(Cast(stages[3], v.dtype()), grouped(v));
  call.later_outputs = {k, v, Reshape(Cast(stages[reported], q.dtype()), shape)};
  return JoinHeads(Reshape(mixed, {shape[0], heads, shape[2], v.shape()[3]}), call[0]);
}

absl::StatusOr<Value> RotaryEmbedding(Call& call) {
  ASSIGN_OR_RETURN(const Value x, SplitHeads(call, call[0], "num_heads"));
  const Shape& shape = x.shape();
  const int64_t given = call.Integer("rotary_embedding_dim");
  const int64_t turned = given == 0 ? shape[3] : given;
  if (turned < 0 || turned > shape[3] || turned % 2 != 0) {
    return WrongShape("it rotates an even number of each head's ", shape[3], " elements, not ",
                      turned);
  }
  // The two elements of each pair lie along an axis of their own.
  const int64_t pair_axis = call.Flag("interleaved") ? 4 : 3;
  Shape paired = {shape[0], shape[1], shape[2], turned / 2};
  paired.insert(paired.begin() + pair_axis, 2);
  const auto factors = [&](Value cache) -> absl::StatusOr<Value> {
    if (call[3].present()) {
      ASSIGN_OR_RETURN(cache, Gather(cache, call[3], 0));
    }
    const Shape wanted = {shape[0], shape[2], turned / 2};
    RETURN_IF_ERROR(CheckBroadcastsTo("the cache at these positions", cache.shape(), wanted));
    Shape spread = paired;
    spread[1] = spread[pair_axis] = 1;
    return Widen(Reshape(Broadcast(cache, wanted), std::move(spread)));
  };
  ASSIGN_OR_RETURN(const Value cosines, factors(call[1]));
  ASSIGN_OR_RETURN(const Value sines, factors(call[2]));
  const Value pairs = Reshape(Slice(x, 3, {.count = turned}), paired);
  const Value crossed = Widen(Slice(pairs, pair_axis, {1, -1, 2})) * sines;
  const Value is_first = Equal(AlongAxis(Positions(call.store(), 2), pair_axis, 5), 0);
  const Value rotated =
      Cast(Widen(pairs) * cosines + Where(is_first, -crossed, crossed), x.dtype());
  const std::array parts = {Reshape(rotated, {shape[0], shape[1], shape[2], turned}),
                            Slice(x, 3, {turned, 1, shape[3] - turned})};
  ASSIGN_OR_RETURN(const Value whole, Concatenate(parts, 3));
  return JoinHeads(whole, call[0]);
}

}  // namespace

std::vector<OpDefinition> AttentionOps() {
  return {
      Described(
          {"Attention",
           {Operand("Q"), Operand("K"), Operand("V"), Optional(Operand("attn_mask", &kAnyDType)),
            Optional(Operand("past_key")), Optional(Operand("past_value")),
            Optional(Operand("nonpad_kv_seqlen", &kIndices))},
           kFloats,
           Attention,
           {FlagAttribute("is_causal"), NumberAttribute("scale"), IntegerAttribute("q_num_heads"),
            IntegerAttribute("kv_num_heads"), NumberAttribute("softcap", 0),
            IntegerAttribute("qk_matmul_output_mode", 0), IntegerAttribute("softmax_precision")},
           {"Y", "present_key", "present_value", "qk_matmul_output"}},
          {"Scaled dot-product attention. The queries `x` are [batch, heads, length, size].",
           "",
           {},
           "",
           "present"}),
      Described({"RotaryEmbedding",
                 {Operand("X"), Operand("cos_cache"), Operand("sin_cache"),
                  Optional(Operand("position_ids", &kIndices))},
                 kFloats,
                 RotaryEmbedding,
                 {FlagAttribute("interleaved"), IntegerAttribute("rotary_embedding_dim", 0),
                  IntegerAttribute("num_heads")}},
                {"Rotates pairs of each head's elements by the angles of their position.", "same"}),
  };
}

}  // namespace gpuyard::server
