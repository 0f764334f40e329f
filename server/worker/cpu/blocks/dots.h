// Multiplies a few rows by a transposed matrix where it lies. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// The dot products of kRows rows of a with kColumns columns of b.
template <typename T, int kRows, int kColumns>
HWY_INLINE void DotBlock(const Strip<T>& strip, const T* b, int64_t b_leading, int64_t row,
                         int64_t column) {
  const Tag<T> tag;
  const T* const a = strip.a + row * strip.a_leading;
  b += column * b_leading;
  Vector<T> sums[kRows][kColumns];
  Unrolled<kRows * kColumns>([&](int i)
                                 HWY_ATTR { sums[i / kColumns][i % kColumns] = hn::Zero(tag); });
  const auto add = [&](const auto& load) HWY_ATTR {
    Unrolled<kColumns>([&](int j) HWY_ATTR {
      const Vector<T> right = load(b + j * b_leading);
      Unrolled<kRows>([&](int i) HWY_ATTR {
        sums[i][j] = hn::MulAdd(load(a + i * strip.a_leading), right, sums[i][j]);
      });
    });
  };
  int64_t t = 0;
  for (; t + kLanesOf<T> <= strip.terms; t += kLanesOf<T>) {
    add([&](const T* from) HWY_ATTR { return hn::LoadU(tag, from + t); });
  }
  if (t < strip.terms) {
    add([&](const T* from) HWY_ATTR { return hn::LoadN(tag, from + t, strip.terms - t); });
  }
  Unrolled<kRows * kColumns>([&](int i) HWY_ATTR {
    FinishElement(strip, row + i / kColumns, column + i % kColumns,
                  hn::ReduceSum(tag, sums[i / kColumns][i % kColumns]));
  });
}

template <typename T, int kColumns>
HWY_NOINLINE HWY_FLATTEN void DotColumns(const Strip<T>& strip, const T* b, int64_t b_leading,
                                         int64_t column) {
  int64_t row = 0;
  for (; row + 2 <= strip.rows; row += 2)
    DotBlock<T, 2, kColumns>(strip, b, b_leading, row, column);
  if (row < strip.rows) DotBlock<T, 1, kColumns>(strip, b, b_leading, row, column);
}

template <typename T>
void MultiplyByDots(const Strip<T>& strip, const T* b, int64_t b_leading) {
  int64_t column = 0;
  for (; column + 4 <= strip.columns; column += 4) DotColumns<T, 4>(strip, b, b_leading, column);
  for (; column < strip.columns; ++column) DotColumns<T, 1>(strip, b, b_leading, column);
}

}  // namespace gpuyard::server::HWY_NAMESPACE
