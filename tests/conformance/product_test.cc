// MatMulKernel.

#include <cmath>

#include "server/protocol/strides.h"
#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

struct OperandLayout {
  bool transposed = false;
  int64_t gap = 0;  // Unused elements before the first, after each line and after each matrix.
  Shape batch = {1};
};

struct ProductCase {
  int64_t m;
  int64_t n;
  int64_t k;
  OperandLayout a;
  OperandLayout b;
  double alpha = 1;
  bool has_bias = false;
};

// Fills in the view, and returns the size of its buffer.
int64_t LayOut(const OperandLayout& layout, const Shape& batch, int64_t rows, int64_t columns,
               MatrixView& view) {
  view = {layout.gap, layout.transposed, (layout.transposed ? rows : columns) + layout.gap,
          BroadcastStrides(layout.batch, batch)};
  const int64_t matrix = view.leading * (layout.transposed ? columns : rows) + layout.gap;
  for (int64_t& stride : view.batch_strides) stride *= matrix;
  return ElementCount(layout.batch) * matrix;
}

int64_t PositionIn(const MatrixView& view, int64_t row, int64_t column) {
  return view.offset +
         (view.transposed ? column * view.leading + row : row * view.leading + column);
}

struct Product {
  Product(DType dtype, const ProductCase& sizes)
      : kernel{dtype, sizes.m, sizes.n, sizes.k, *BroadcastShapes(sizes.a.batch, sizes.b.batch)} {
    kernel.alpha = sizes.alpha;
    kernel.has_bias = sizes.has_bias;
    inputs = {RandomArray(dtype, LayOut(sizes.a, kernel.batch, sizes.m, sizes.k, kernel.a), 1),
              RandomArray(dtype, LayOut(sizes.b, kernel.batch, sizes.k, sizes.n, kernel.b), 2)};
    if (sizes.has_bias) inputs.push_back(RandomArray(dtype, sizes.n, 3));
  }

  int64_t Count() const { return ElementCount(kernel.batch) * kernel.m * kernel.n; }

  void AddEpilogue(Epilogue epilogue) {
    kernel.epilogue = epilogue;
    if (!epilogue.has_residual) return;
    Numbers residual = RandomArray(kernel.dtype, Count(), 4).Values();
    residual[Count() / 2] = -INFINITY;
    residual.back() = NAN;
    inputs.emplace_back(kernel.dtype, residual);
  }

  // Checks every element of a small product, and a spread of those of a big one.
  testing::AssertionResult Gave(const Array& c) const {
    const Numbers a = inputs[0].Values();
    const Numbers b = inputs[1].Values();
    const int64_t step = Count() * kernel.k > 1 << 20 ? 997 : 1;
    const Number epsilon = Epsilon(IsHalf(kernel.dtype) ? DType::kFloat32 : kernel.dtype);
    for (int64_t i = Count() - 1; i >= 0; i -= step) {
      const int64_t matrix = i / (kernel.m * kernel.n);
      const Number* left = &a[ViewOffset(kernel.batch, kernel.a.batch_strides, matrix)];
      const Number* right = &b[ViewOffset(kernel.batch, kernel.b.batch_strides, matrix)];
      Number sum = 0;
      for (int64_t j = 0; j < kernel.k; ++j) {
        sum += left[PositionIn(kernel.a, i / kernel.n % kernel.m, j)] *
               right[PositionIn(kernel.b, j, i % kernel.n)];
      }
      const Number product = kernel.alpha * sum;
      Number expected = product + (kernel.has_bias ? inputs[2][i % kernel.n] : 0);
      Number error = 8 * (kernel.k + 1) * epsilon;
      if (kernel.epilogue.has_residual) {
        error += Epsilon(kernel.dtype) * std::abs(expected);
        expected += inputs.back()[i];
      }
      if (kernel.epilogue.relu && expected < 0) expected = 0;
      if (!IsClose(kernel.dtype, c[i], expected, {1, error})) {
        return testing::AssertionFailure()
               << DTypeName(kernel.dtype) << ShapeText({kernel.m, kernel.n, kernel.k})
               << " element " << i << " is " << c[i] << ", not " << expected;
      }
    }
    return testing::AssertionSuccess();
  }

  MatMulKernel kernel;
  std::vector<Array> inputs;
};

TEST_P(Conformance, ProductsOfEveryLayout) {
  for (const DType dtype : kFloats) {
    for (const auto [m, n, k] : std::vector<std::array<int64_t, 3>>{{1, 1, 1},
                                                                    {2, 5, 3},
                                                                    {19, 35, 21},
                                                                    {24, 40, 16},
                                                                    {1, 1, 700},
                                                                    {1, 40, 50},
                                                                    {40, 1, 50},
                                                                    {30, 20, 1}}) {
      for (int flags = 0; flags < 8; ++flags) {
        const int64_t gap = flags / 4 * 3;
        const Product product(dtype, {m,
                                      n,
                                      k,
                                      {(flags & 1) != 0, gap},
                                      {(flags & 2) != 0, gap},
                                      flags % 3 == 0 ? 1 : -0.75,
                                      flags > 2 && flags < 7});
        EXPECT_TRUE(product.Gave(Run(product.kernel, product.inputs, dtype, product.Count())))
            << "layout " << flags;
      }
    }
  }
}

TEST_P(Conformance, ProductsInBatches) {
  const std::vector<ProductCase> cases = {
      {2, 4, 3, {.batch = {5}}, {.batch = {5}}},
      {17, 9, 33, {.batch = {4}}, {}, 1, true},
      {17, 9, 33, {}, {true, 0, {4}}},
      {17, 11, 19, {true, 1, {2, 1}}, {false, 2, {3}}, 2, true},
      {17, 11, 19, {.batch = {3}}, {.batch = {2, 1}}},
      {7, 13, 9, {.batch = {2, 3, 1}}, {true, 0, {2, 1, 4}}},
      {9, 11, 10, {.batch = {130}}, {.batch = {130}}, 0.5, true}};
  for (const DType dtype : kFloats) {
    for (const ProductCase& sizes : cases) {
      const Product product(dtype, sizes);
      EXPECT_TRUE(product.Gave(Run(product.kernel, product.inputs, dtype, product.Count())));
    }
  }
}

TEST_P(Conformance, ProductsWithEpilogues) {
  const std::vector<ProductCase> cases = {
      {24, 40, 16, {}, {}, 1, true},       {19, 35, 21, {}, {true}, -0.5},
      {1, 3, 2, {}, {}, 1, true},          {17, 9, 33, {.batch = {2, 1}}, {.batch = {3}}, 2, true},
      {70, 1032, 24, {}, {true}, 1, true}, {3, 21, 2100, {}, {true}, 2, true},
      {13, 150, 800, {}, {}, 2, true}};
  const std::array<Epilogue, 3> epilogues = {{{true, true}, {false, true}, {true, false}}};
  for (size_t d = 0; d < kFloats.size(); ++d) {
    for (size_t e = 0; e < epilogues.size(); ++e) {
      if (GeneratesCode() && e != (d + 1) % 3) continue;
      for (const ProductCase& sizes : cases) {
        Product product(kFloats[d], sizes);
        product.AddEpilogue(epilogues[e]);
        // Relu must keep the NaN that this puts in the last row.
        Numbers a = product.inputs[0].Values();
        if (sizes.m > 1) a.back() = NAN;
        product.inputs[0] = {kFloats[d], a};
        EXPECT_TRUE(product.Gave(Run(product.kernel, product.inputs, kFloats[d], product.Count())))
            << "epilogue " << e;
      }
    }
  }
}

// Only CPUs are given packed weights.
TEST_P(Conformance, ProductsWithPackedWeights) {
  std::vector<ProductCase> cases = {{19, 35, 21, {true, 1}, {}, -0.5, true},
                                    {2, 300, 600, {.batch = {2}}, {.batch = {2}}},
                                    {30, 150, 2100, {false, 3}, {}, 2, true},
                                    {7, 16, 1, {.batch = {3}}, {}}};
  for (int64_t m = 1; m < 27; ++m) cases.push_back({m, 64 + 5 * m, 37, {}, {}, 1, m % 2 == 0});
  for (size_t i = 0; !GeneratesCode() && i < cases.size(); ++i) {
    Product product(DType::kFloat32, cases[i]);
    product.AddEpilogue({i % 2 == 0, i % 3 == 0});
    MatMulKernel kernel = product.kernel;
    const int64_t columns = RoundUp(kernel.n, kPackedColumns);
    const Numbers plain = product.inputs[1].Values();
    Numbers packed(plain.size() / kernel.n * columns, NAN);
    for (int64_t at = 0; at < std::ssize(plain); ++at) {
      const int64_t column = at / (kernel.k * kernel.n) * columns + at % kernel.n;
      const int64_t line = column / kPackedColumns * kernel.k + at / kernel.n % kernel.k;
      packed[line * kPackedColumns + column % kPackedColumns] = plain[at];
    }
    std::vector<Array> inputs = product.inputs;
    inputs[1] = {kernel.dtype, packed};
    kernel.packed = true;
    for (int64_t& stride : kernel.b.batch_strides) stride = stride / kernel.n * columns;
    // Twice, since a product of few rows goes through its columns each way in turn.
    for (int run = 0; run < 2; ++run) {
      EXPECT_TRUE(product.Gave(Run(kernel, inputs, kernel.dtype, product.Count()))) << "case " << i;
    }
  }
}

TEST_P(Conformance, TheMatricesOfABatchMayInterleave) {
  // Both operands are [rows, 3 heads, 16], as in attention.
  Product product(DType::kFloat32, {20, 24, 16, {.batch = {3}}, {true, 0, {3}}});
  product.kernel.a = {0, false, 48, {16}};
  product.kernel.b = {0, true, 48, {16}};
  EXPECT_TRUE(product.Gave(Run(product.kernel, product.inputs, DType::kFloat32, product.Count())));
}

// Libraries and scratch space divide these up, along each dimension.
TEST_P(Conformance, LargeProducts) {
  const std::vector<std::pair<DType, ProductCase>> cases = {
      {DType::kFloat32, {1025, 1030, 1027, {true, 1}, {false, 2}, 0.5, true}},
      {DType::kFloat64, {300, 200, 250, {false, 1}, {true, 2}, 0.5, true}},
      {DType::kFloat16, {2100, 2060, 5, {true, 1}, {false, 2}, 0.5, true}},
      {DType::kBFloat16, {40, 50, 4200, {false, 1}, {true, 2}, 2, true}}};
  for (const auto& [dtype, sizes] : cases) {
    const Product product(dtype, sizes);
    EXPECT_TRUE(product.Gave(Run(product.kernel, product.inputs, dtype, product.Count())));
  }
}

TEST_P(Conformance, HalfProductsAccumulateInFloat32) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const Product product(dtype, {2, 2, 8192});
    const Array ones(dtype, Numbers(2 * 8192, 1));
    EXPECT_TRUE(Matches(Run(product.kernel, {ones, ones}, dtype, 4), Numbers(4, 8192)));
  }
}

TEST_P(Conformance, Float32ProductsUseTf32OnlyIfAllowed) {
  constexpr int64_t kSize = 128;
  const Numbers fine(kSize * kSize, 1 + 0x1p-12);
  Numbers identity(fine.size());
  for (int64_t i = 0; i < kSize; ++i) identity[i * kSize + i] = 1;
  Product product(DType::kFloat32, {kSize, kSize, kSize});
  product.inputs = {{DType::kFloat32, fine}, {DType::kFloat32, identity}};
  for (const bool allowed : {false, true, false}) {
    product.kernel.allow_tf32 = allowed;
    EXPECT_TRUE(Matches(Run(product.kernel, product.inputs, DType::kFloat32, product.Count()), fine,
                        {.absolute = allowed ? 0x1p-10 : 0}));
  }
}

TEST_P(Conformance, ProductsDoNotSkipZeros) {
  for (const DType dtype : kFloats) {
    const Product product(dtype, {2, 1, 300});
    Numbers a(600, 1);
    a[7] = INFINITY;
    const Array zeros(dtype, Numbers(300, 0));
    EXPECT_TRUE(Matches(Run(product.kernel, {{dtype, a}, zeros}, dtype, 2), {NAN, 0}));
  }
}

}  // namespace
}  // namespace gpuyard::server
