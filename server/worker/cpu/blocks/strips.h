// Multiplies a few rows by packed panels, with the sums in registers. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Each row has two vectors of sums, and these processors have 32 or 16 registers.
constexpr int kStripRows = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 12 : 6;

template <typename T>
HWY_INLINE void FinishElement(const Strip<T>& strip, int64_t i, int64_t j, T sum) {
  T value = strip.alpha * sum;
  if (strip.addend != nullptr) value += strip.addend[i * strip.addend_leading + j];
  if (strip.residual != nullptr) value += strip.residual[i * strip.c_leading + j];
  strip.c[i * strip.c_leading + j] = strip.relu ? std::max(value, T{0}) : value;
}

// For the columns from `first` that do not fill their vectors.
template <typename T>
HWY_NOINLINE void FinishPartialPanel(const Strip<T>& strip, int64_t first, const T* sums) {
  for (int64_t i = 0; i < strip.rows; ++i) {
    for (int64_t j = first; j < strip.columns; ++j) {
      FinishElement(strip, i, j, sums[i * kPanelColumns<T> + j - first]);
    }
  }
}

template <typename T, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void MultiplyPanel(const Strip<T>& strip, int64_t first) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const Tag<T> tag;
  Vector<T> sums[kRows][kVectors];
  const auto each = [&](const auto& body) HWY_ATTR {
    Unrolled<kRows>([&](int i) HWY_ATTR {
      Unrolled<kVectors>([&](int j) HWY_ATTR { body(sums[i][j], i, j * kLanes); });
    });
  };
  each([&](Vector<T>& sum, int, int64_t) HWY_ATTR { sum = hn::Zero(tag); });

  const int64_t c_leading = strip.c_leading;
  T* const c = strip.c + first;
  Unrolled<kRows>([&](int i) HWY_ATTR { __builtin_prefetch(c + i * c_leading); });
  if (strip.residual != nullptr) {
    Unrolled<kRows>([&](int i)
                        HWY_ATTR { __builtin_prefetch(strip.residual + first + i * c_leading); });
  }

  const int64_t a_leading = strip.a_leading;
  const T* a = strip.a;
  const T* b = strip.panels + first * strip.terms;
#pragma GCC unroll 4
  for (const T* const end = a + strip.terms; a != end; ++a, b += kPanelColumns<T>) {
    Vector<T> right[kVectors];
    Unrolled<kVectors>([&](int j) HWY_ATTR { right[j] = hn::LoadU(tag, b + j * kLanes); });
    Unrolled<kRows>([&](int i) HWY_ATTR {
      const Vector<T> left = hn::Set(tag, a[i * a_leading]);
      Unrolled<kVectors>([&](int j)
                             HWY_ATTR { sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]); });
    });
  }

  if (first + kVectors * kLanes > strip.columns) {
    T spilled[kRows * kPanelColumns<T>];
    each([&](Vector<T> sum, int i, int64_t j)
             HWY_ATTR { hn::StoreU(sum, tag, spilled + i * kPanelColumns<T> + j); });
    return FinishPartialPanel(strip, first, spilled);
  }
  const auto add = [&](const T* matrix, int64_t leading) HWY_ATTR {
    each([&](Vector<T>& sum, int i, int64_t j)
             HWY_ATTR { sum = hn::Add(sum, hn::LoadU(tag, matrix + first + i * leading + j)); });
  };
  if (strip.alpha != 1) {
    each([&](Vector<T>& sum, int, int64_t)
             HWY_ATTR { sum = hn::Mul(sum, hn::Set(tag, strip.alpha)); });
  }
  if (strip.addend != nullptr) add(strip.addend, strip.addend_leading);
  if (strip.residual != nullptr) add(strip.residual, c_leading);
  if (strip.relu) each([&](Vector<T>& sum, int, int64_t) HWY_ATTR { sum = AtLeast(sum, 0); });
  each([&](Vector<T> sum, int i, int64_t j)
           HWY_ATTR { hn::StoreU(sum, tag, c + i * c_leading + j); });
}

template <typename T, int kRows = kStripRows>
void MultiplyStrip(const Strip<T>& strip) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return MultiplyStrip<T, kRows - 1>(strip);
  }
  for (int64_t first = 0; first < strip.columns; first += kPanelColumns<T>) {
    for (Prefetcher* prefetcher : strip.ahead) {
      if (prefetcher != nullptr) prefetcher->Step();
    }
    if (strip.columns - first > kLanesOf<T>) {
      MultiplyPanel<T, kRows, 2>(strip, first);
    } else {
      MultiplyPanel<T, kRows, 1>(strip, first);
    }
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
