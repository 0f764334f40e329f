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
HWY_NOINLINE void FinishPartialPanel(const Strip<T>& strip, int64_t first, const T* sums,
                                     int64_t leading) {
  for (int64_t i = 0; i < strip.rows; ++i) {
    for (int64_t j = first; j < strip.columns; ++j) {
      FinishElement(strip, i, j, sums[i * leading + j - first]);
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
  Unrolled<kRows>(
      [&](int i) HWY_ATTR { PrefetchToWrite(reinterpret_cast<uintptr_t>(c + i * c_leading)); });
  if (strip.residual != nullptr) {
    Unrolled<kRows>([&](int i)
                        HWY_ATTR { __builtin_prefetch(strip.residual + first + i * c_leading); });
  }

  constexpr int64_t kWidth = kPanelWidth<T>;
  constexpr int kPanels = (kVectors * kLanes + kWidth - 1) / kWidth;
  const int64_t a_leading = strip.a_leading;
  const int64_t pitch = strip.panel_pitch;
  const T* b = strip.panels + first / kWidth * pitch + first % kWidth;
  const int64_t fetch_step = strip.fetch.bytes_per_term;
  // With nothing to fetch, an address in the cache costs least.
  uintptr_t fetch = fetch_step == 0 ? reinterpret_cast<uintptr_t>(b)
                                    : strip.fetch.address + first / kWidth * pitch * sizeof(T);
  const TermRun all{0, strip.terms};
  for (const TermRun run : strip.runs.empty() ? std::span(&all, 1) : strip.runs) {
    const T* a = strip.a + run.offset;
#pragma GCC unroll 4
    for (const T* const end = a + run.terms; a != end; ++a, b += kWidth, fetch += fetch_step) {
      Unrolled<kPanels>([&](int j) HWY_ATTR {
        __builtin_prefetch(reinterpret_cast<const void*>(fetch + j * pitch * sizeof(T)), 0, 2);
      });
      Vector<T> right[kVectors];
      Unrolled<kVectors>([&](int j) HWY_ATTR {
        right[j] = hn::LoadU(tag, b + j * kLanes / kWidth * pitch + j * kLanes % kWidth);
      });
      Unrolled<kRows>([&](int i) HWY_ATTR {
        const Vector<T> left = hn::Set(tag, a[i * a_leading]);
        Unrolled<kVectors>([&](int j)
                               HWY_ATTR { sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]); });
      });
    }
  }

  if (first + kVectors * kLanes > strip.columns) {
    T spilled[kRows * kVectors * kLanes];
    each([&](Vector<T> sum, int i, int64_t j)
             HWY_ATTR { hn::StoreU(sum, tag, spilled + i * kVectors * kLanes + j); });
    return FinishPartialPanel(strip, first, spilled, kVectors * kLanes);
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
  constexpr int64_t kLanes = kLanesOf<T>;
  // One or two rows need more columns at once to keep the processor busy.
  constexpr int kMostVectors = kRows <= 2 ? 4 : 2;
  for (int64_t first = 0; first < strip.columns;) {
    for (Prefetcher* prefetcher : strip.ahead) {
      if (prefetcher != nullptr) prefetcher->Step();
    }
    if (strip.columns - first >= kMostVectors * kLanes) {
      MultiplyPanel<T, kRows, kMostVectors>(strip, first);
      first += kMostVectors * kLanes;
      continue;
    }
    strip.columns - first > kLanes ? MultiplyPanel<T, kRows, 2>(strip, first)
                                   : MultiplyPanel<T, kRows, 1>(strip, first);
    first += 2 * kLanes;
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
