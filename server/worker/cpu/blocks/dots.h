// Multiplies a few rows by a transposed matrix where it lies. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Adds up a vector's pieces of 16 bytes.
template <typename V>
HWY_INLINE auto SumOfPieces(V v) {
  if constexpr (HWY_MAX_LANES_V(V) * sizeof(hn::TFromV<V>) <= 16) {
    return v;
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return SumOfPieces(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// The sum of each vector's lanes. Four vectors of floats share their shuffles.
template <typename T, int kCount>
HWY_INLINE std::array<T, kCount> SumsOfLanes(const Vector<T>* vectors) {
  const Tag<T> tag;
  std::array<T, kCount> sums;
  if constexpr (kCount == 4 && sizeof(T) == 4) {
    const auto pair = [&](Vector<T> a, Vector<T> b) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(tag, a, b), hn::InterleaveUpper(tag, a, b));
    };
    hn::StoreU(SumOfPieces(pair(pair(vectors[0], vectors[2]), pair(vectors[1], vectors[3]))),
               hn::Full128<T>(), sums.data());
  } else {
    Unrolled<kCount>([&](int i) HWY_ATTR { sums[i] = hn::ReduceSum(tag, vectors[i]); });
  }
  return sums;
}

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
    // The next columns, since each is too short for the processor to see coming.
    Unrolled<kColumns>([&](int j)
                           HWY_ATTR { __builtin_prefetch(b + (kColumns + j) * b_leading + t); });
    add([&](const T* from) HWY_ATTR { return hn::LoadU(tag, from + t); });
  }
  if (t < strip.terms) {
    add([&](const T* from) HWY_ATTR { return hn::LoadN(tag, from + t, strip.terms - t); });
  }
  Unrolled<kRows>([&](int i) HWY_ATTR {
    const std::array<T, kColumns> totals = SumsOfLanes<T, kColumns>(sums[i]);
    Unrolled<kColumns>([&](int j)
                           HWY_ATTR { FinishElement(strip, row + i, column + j, totals[j]); });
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
