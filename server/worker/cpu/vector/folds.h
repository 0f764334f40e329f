// The inner loops of reductions. Float32 values have totals in float64, which costs little beside
// reading them and is more accurate than pairwise summation. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

template <Reduction::Op kOp, typename V>
HWY_INLINE V CombineVectors(V a, V b) {
  if constexpr (kOp == Reduction::Op::kSum) return hn::Add(a, b);
  if constexpr (kOp == Reduction::Op::kProduct) return hn::Mul(a, b);
  if constexpr (kOp == Reduction::Op::kMin) return Least(a, b);
  if constexpr (kOp == Reduction::Op::kMax) return Greatest(a, b);
}

template <Reduction::Op kOp, typename Total>
HWY_INLINE Total CombineScalars(Total a, Total b) {
  using Wrapping = std::conditional_t<std::is_integral_v<Total>, uint64_t, Total>;
  if constexpr (kOp == Reduction::Op::kSum) return Wrapping(a) + Wrapping(b);
  if constexpr (kOp == Reduction::Op::kProduct) return Wrapping(a) * Wrapping(b);
  // Both of these keep `a` if either is NaN.
  const Total extreme = kOp == Reduction::Op::kMin ? std::min(a, b) : std::max(a, b);
  return std::isnan(b) ? b : extreme;
}

// A vector of totals that has taken in all the lanes of `values`.
template <Reduction::Op kOp, typename Total, typename V>
HWY_INLINE Vector<Total> AsTotals(V values) {
  const Tag<Total> tag;
  if constexpr (std::is_same_v<hn::TFromV<V>, Total>) {
    return values;
  } else {
    return CombineVectors<kOp>(hn::PromoteLowerTo(tag, values), hn::PromoteUpperTo(tag, values));
  }
}

template <Reduction::Op kOp, typename T, typename Total>
HWY_INLINE Total FoldRow(const T* row, size_t length, Total total) {
  constexpr size_t kLanes = hn::MaxLanes(Tag<T>());
  const auto at = [&](size_t i) HWY_ATTR { return hn::LoadU(Tag<T>(), row + i); };
  size_t i = 0;
  if (length >= kLanes) {
    auto totals = AsTotals<kOp, Total>(at(0));
    // Four vectors are first combined pairwise, in their own type.
    for (i = kLanes; i + 4 * kLanes <= length; i += 4 * kLanes) {
      const auto first = CombineVectors<kOp>(at(i), at(i + kLanes));
      const auto second = CombineVectors<kOp>(at(i + 2 * kLanes), at(i + 3 * kLanes));
      totals =
          CombineVectors<kOp>(totals, AsTotals<kOp, Total>(CombineVectors<kOp>(first, second)));
    }
    for (; i + kLanes <= length; i += kLanes)
      totals = CombineVectors<kOp>(totals, AsTotals<kOp, Total>(at(i)));
    std::array<Total, hn::MaxLanes(Tag<Total>())> lanes;
    hn::StoreU(totals, Tag<Total>(), lanes.data());
    for (const Total lane : lanes) total = CombineScalars<kOp>(total, lane);
  }
  for (; i < length; ++i) total = CombineScalars<kOp, Total>(total, row[i]);
  return total;
}

template <Reduction::Op kOp, typename T, typename Total>
HWY_INLINE void FoldColumns(const T* rows, size_t length, size_t inner, Total* totals) {
  const Tag<Total> tag;
  const TagBeside<T, Total> row_tag;
  size_t column = 0;
  for (; column + hn::MaxLanes(tag) <= inner; column += hn::MaxLanes(tag)) {
    auto total = hn::LoadU(tag, totals + column);
    for (size_t i = 0; i < length; ++i) {
      total =
          CombineVectors<kOp>(total, Cast<Total>(hn::LoadU(row_tag, rows + i * inner + column)));
    }
    hn::StoreU(total, tag, totals + column);
  }
  for (size_t i = 0; i < length && column < inner; ++i) {
    for (size_t j = column; j < inner; ++j) {
      totals[j] = CombineScalars<kOp, Total>(totals[j], rows[i * inner + j]);
    }
  }
}

template <typename T, Reduction::Op kOp>
void Fold(const std::byte* values, size_t blocks, size_t length, size_t inner, std::byte* totals) {
  using Widened = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  using Total = std::conditional_t<sizeof(T) == 8, T, Widened>;
  const T* block = reinterpret_cast<const T*>(values);
  Total* total = reinterpret_cast<Total*>(totals);
  for (size_t i = 0; i < blocks; ++i, block += length * inner, total += inner) {
    if (inner == 1) {
      *total = FoldRow<kOp>(block, length, *total);
    } else {
      FoldColumns<kOp>(block, length, inner, total);
    }
  }
}

template <typename T>
void AddFolds(DTypeLoops& loops) {
  using Op = Reduction::Op;
  loops.fold[Op::kSum] = Fold<T, Op::kSum>;
  loops.fold[Op::kProduct] = Fold<T, Op::kProduct>;
  loops.fold[Op::kMin] = Fold<T, Op::kMin>;
  loops.fold[Op::kMax] = Fold<T, Op::kMax>;
}

}  // namespace gpuyard::server::HWY_NAMESPACE
