// Recognises attention among the forms, however it was spelt: a product, scales, a mask, a softmax
// and a second product.
#pragma once

#include "server/graph/folding.h"
#include "server/graph/value.h"

namespace gpuyard::server {

struct AttentionMatch {
  int32_t scores = kNone;   // The first product.
  bool transposed = false;  // It is keys times queries, and a view turns it round.
  double scale = 1;
  int32_t masking = kNone;  // An Add or a Where,
  size_t scores_side = 0;   // and which of its inputs has the scores.
  bool zero_for_nan = false;
  // All from the first product up to the second, which nothing else reads.
  std::vector<int32_t> covered;
};

class AttentionFinder {
 public:
  AttentionFinder(Expressions& store, Folder& folder) : store_(store), folder_(folder) {}

  // `last` may be any expression. `reads` is from CountReads.
  std::optional<AttentionMatch> Match(int32_t last, std::span<const int32_t> reads);

  // Makes the kernel, with its result's axes stored in `order`, whose last is the last. `current`
  // gives what now stands for an expression that was matched. The views and scales that the kernel
  // reads through are added to `covered`.
  Value Build(const AttentionMatch& match, int32_t last, const Integers& order,
              absl::FunctionRef<Value(int32_t)> current, std::vector<int32_t>& covered);

  // If the expression is an input times a constant that an attention's scale can hold: both.
  std::optional<std::pair<int32_t, double>> AsScaled(int32_t id);

 private:
  std::optional<double> ConstantOf(int32_t id);

  Expressions& store_;
  Folder& folder_;
  int refusals_ = 0;
};

// Whether it is a cast between a half dtype and float32, whose rounding the kernel may skip.
bool CastsWithin(const Expressions& store, int32_t id, DType dtype);

}  // namespace gpuyard::server
