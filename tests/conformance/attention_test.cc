// AttentionKernel.

#include <algorithm>
#include <cmath>

#include "server/protocol/strides.h"
#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

constexpr std::array kAttentionDTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};

struct AttentionSizes {
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  Shape batch = {1, 2};  // Sequences and heads.
};

// How the matrices of a batch lie in a buffer.
struct HeadLayout {
  Shape batch;               // With 1 where it is broadcast.
  bool interleaved = false;  // As [sequences, rows, heads, columns].
  int64_t gap = 0;           // Unused elements before the first, and after each row.
};

struct Attention {
  Attention(DType dtype, const AttentionSizes& sizes)
      : kernel{dtype, sizes.batch, sizes.queries, sizes.keys, sizes.depth, sizes.value_depth} {
    kernel.scale = 1 / std::sqrt(sizes.depth);
    LayOutInputs({sizes.batch}, {sizes.batch});
    LayOut({sizes.batch}, sizes.queries, sizes.value_depth, kernel.output);
  }

  // Fills in the view, and returns the size of its buffer.
  int64_t LayOut(const HeadLayout& layout, int64_t rows, int64_t columns,
                 AttentionKernel::Rows& view) const {
    const int64_t heads = layout.batch[1];
    const int64_t pitch = columns + layout.gap;
    view = {layout.gap,
            {layout.batch[0] == 1 ? 0 : heads * rows * pitch,
             heads == 1 ? 0 : (layout.interleaved ? pitch : rows * pitch)},
            layout.interleaved ? heads * pitch : pitch};
    return ElementCount(layout.batch) * rows * pitch;
  }

  void LayOutInputs(const HeadLayout& queries, const HeadLayout& keys) {
    const DType dtype = kernel.dtype;
    inputs = {RandomArray(dtype, LayOut(queries, kernel.queries, kernel.depth, kernel.q), 1),
              RandomArray(dtype, LayOut(keys, kernel.keys, kernel.depth, kernel.k), 2),
              RandomArray(dtype, LayOut(keys, kernel.keys, kernel.value_depth, kernel.v), 3)};
  }

  // With one row, every query has the same mask.
  void AddMask(const HeadLayout& layout, int64_t rows) {
    inputs.push_back(
        RandomArray(kernel.dtype, LayOut(layout, rows, kernel.keys, kernel.mask.emplace()), 4));
    if (rows == 1) kernel.mask->row_stride = 0;
  }

  void Fill(size_t input, int64_t first, int64_t count, Number value) {
    const Bytes bytes = Array(kernel.dtype, Numbers(count, value)).bytes;
    std::ranges::copy(bytes, &inputs[input].bytes[first * DTypeSize(kernel.dtype)]);
  }

  int64_t Count() const { return ElementCount(kernel.batch) * kernel.queries * kernel.value_depth; }

  Numbers Expected() const {
    std::vector<std::vector<double>> values;
    for (const Array& input : inputs) {
      const Numbers numbers = input.Values();
      values.emplace_back(numbers.begin(), numbers.end());
    }
    Numbers output(Count());
    std::vector<double> weights(kernel.keys);
    for (int64_t i = 0; i < ElementCount(kernel.batch) * kernel.queries; ++i) {
      const int64_t query = i % kernel.queries;
      const auto start = [&](const AttentionKernel::Rows& view, int64_t row) {
        return view.offset + ViewOffset(kernel.batch, view.batch_strides, i / kernel.queries) +
               row * view.row_stride;
      };
      const double* q = &values[0][start(kernel.q, query)];
      for (int64_t j = 0; j < kernel.keys; ++j) {
        const double* k = &values[1][start(kernel.k, j)];
        double score = 0;
        for (int64_t d = 0; d < kernel.depth; ++d) score += q[d] * k[d];
        const double mask = kernel.mask.has_value() ? values[3][start(*kernel.mask, query) + j] : 0;
        const bool replaced = kernel.mask_replaces && mask != 0;
        weights[j] = static_cast<float>(replaced ? mask : kernel.scale * score + mask);
      }
      const double most = std::ranges::max(weights);
      double sum = 0;
      for (double& weight : weights) {
        weight = std::exp(weight - most);
        sum += weight;
      }
      if (std::isnan(sum) && kernel.zero_for_nan) continue;
      Number* result = &output[start(kernel.output, query)];
      for (int64_t j = 0; j < kernel.keys; ++j) {
        const double* v = &values[2][start(kernel.v, j)];
        for (int64_t d = 0; d < kernel.value_depth; ++d) result[d] += weights[j] / sum * v[d];
      }
    }
    return output;
  }

  testing::AssertionResult Gave(const Array& output) const {
    const Number error = IsHalf(kernel.dtype) ? 2 * Epsilon(kernel.dtype)
                         : kernel.allow_tf32  ? 0x1p-6
                                              : 0x1p-16;
    return Matches(output, Expected(), {1, error})
           << ShapeText({kernel.queries, kernel.keys, kernel.depth, kernel.value_depth});
  }

  AttentionKernel kernel;
  std::vector<Array> inputs;
};

#define EXPECT_ATTENTION(attention) \
  EXPECT_TRUE((attention).Gave(     \
      Run((attention).kernel, (attention).inputs, (attention).kernel.dtype, (attention).Count())))

TEST_P(Conformance, AttentionOfEverySize) {
  const std::vector<AttentionSizes> cases = {
      {1, 1, 1, 1},      {67, 131, 64, 64},       {17, 23, 8, 8},    {33, 70, 40, 40},
      {1, 613, 64, 64},  {19, 65, 80, 80},        {9, 35, 256, 256}, {130, 64, 128, 128, {1, 1}},
      {5, 1100, 13, 27}, {3, 50, 24, 100, {3, 5}}};
  for (size_t d = 0; d < kAttentionDTypes.size(); ++d) {
    for (size_t i = 0; i < cases.size(); ++i) {
      if (GeneratesCode() && i % 3 != d) continue;
      const Attention attention(kAttentionDTypes[d], cases[i]);
      EXPECT_ATTENTION(attention);
    }
  }
}

TEST_P(Conformance, AttentionOfViews) {
  for (const DType dtype : kAttentionDTypes) {
    if (GeneratesCode() && dtype == DType::kBFloat16) continue;
    for (const int64_t gap : {0, 3}) {
      // The heads share their keys and values, or else the sequences do.
      Attention attention(dtype, {21, 72, 64, 64, {2, 3}});
      attention.LayOutInputs({{2, 3}, true, gap},
                             {gap == 0 ? Shape{2, 1} : Shape{1, 3}, true, gap});
      attention.LayOut({{2, 3}, true}, 21, 64, attention.kernel.output);
      attention.AddMask({gap == 0 ? Shape{2, 1} : Shape{1, 3}, false, gap}, gap == 0 ? 1 : 21);
      attention.kernel.scale = gap == 0 ? 0.1 : -0.2;
      EXPECT_ATTENTION(attention) << "gap " << gap;
    }
  }
}

TEST_P(Conformance, AttentionWithMasksThatHideKeys) {
  constexpr int64_t kKeys = 600;
  for (const DType dtype : kAttentionDTypes) {
    if (GeneratesCode() && dtype == DType::kBFloat16) continue;
    const Number lowest =
        -(2 - Epsilon(dtype)) * std::ldexp(1.0L, dtype == DType::kFloat16 ? 15 : 127);
    for (const Number hidden : {Number{-INFINITY}, lowest}) {
      Attention attention(dtype, {12, kKeys, 64, 64, {1, 1}});
      attention.AddMask({{1, 1}}, 12);
      for (int64_t i = 0; i < 5; ++i) {
        // Whole blocks are hidden, before the first key that is seen and after the last.
        attention.Fill(3, i * kKeys, kKeys - 1 - 140 * i, hidden);
        attention.Fill(3, (i + 5) * kKeys + 1 + 140 * i, kKeys - 1 - 140 * i, hidden);
      }
      attention.Fill(3, 10 * kKeys, kKeys, hidden);
      for (const bool zero_for_nan : {false, true}) {
        attention.kernel.zero_for_nan = zero_for_nan;
        EXPECT_ATTENTION(attention) << "mask " << hidden << ", zero_for_nan " << zero_for_nan;
      }
    }
  }
}

TEST_P(Conformance, AttentionMeetsNanAndInfinities) {
  constexpr int64_t kKeys = 150;
  for (const DType dtype : kAttentionDTypes) {
    if (GeneratesCode() && dtype == DType::kBFloat16) continue;
    Attention attention(dtype, {7, kKeys, 64, 64, {1, 3}});
    attention.AddMask({{1, 3}}, 7);
    // In the first head, three queries are spoilt. In the second, all are.
    attention.Fill(0, 64 + 5, 1, NAN);
    attention.Fill(3, 3 * kKeys + 2, 1, INFINITY);
    attention.Fill(3, 5 * kKeys, kKeys - 1, -INFINITY);
    attention.Fill(3, 5 * kKeys, 1, NAN);
    attention.Fill(1, (kKeys + 1) * 64, 1, NAN);
    // In the third the softmax is sound, so a NaN among the values stays.
    attention.Fill(2, 2 * kKeys * 64 + 9, 1, NAN);
    for (const bool zero_for_nan : {false, true}) {
      attention.kernel.zero_for_nan = zero_for_nan;
      EXPECT_ATTENTION(attention) << "zero_for_nan " << zero_for_nan;
    }
  }
}

TEST_P(Conformance, AnAttentionMaskMayReplaceScores) {
  constexpr int64_t kKeys = 75;
  for (const DType dtype : kAttentionDTypes) {
    if (GeneratesCode() && dtype == DType::kBFloat16) continue;
    Attention attention(dtype, {9, kKeys, 64, 64, {1, 1}});
    attention.AddMask({{1, 1}}, 9);
    attention.kernel.mask_replaces = true;
    // The first query sees no key, and so takes the mean of the values. None sees the last key.
    attention.Fill(3, 0, 9 * kKeys, -1e4);
    for (int64_t i = 1; i < 9; ++i) attention.Fill(3, i * kKeys, 9 * i, 0);
    attention.Fill(1, (kKeys - 1) * 64, 1, NAN);
    EXPECT_ATTENTION(attention);
  }
}

TEST_P(Conformance, AttentionScoresMayPassTheRangeOfFloat16) {
  Attention attention(DType::kFloat16, {3, 70, 64, 64, {1, 1}});
  attention.Fill(0, 0, 64, 300);
  attention.Fill(1, 68 * 64, 64, 300);
  EXPECT_ATTENTION(attention);
}

TEST_P(Conformance, AttentionMayUseTf32) {
  Attention attention(DType::kFloat32, {70, 90, 64, 64});
  attention.kernel.allow_tf32 = true;
  EXPECT_ATTENTION(attention);
}

#undef EXPECT_ATTENTION

}  // namespace
}  // namespace gpuyard::server
