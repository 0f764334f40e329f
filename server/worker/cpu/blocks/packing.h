// Transposes, and the packing of a product's right operand. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Shuffles are cheap only within 16 bytes, so a vector is made of such pieces, `pitch` apart.
template <typename D>
HWY_INLINE hn::Vec<D> LoadPieces(D tag, const hn::TFromD<D>* first, int64_t pitch) {
  if constexpr (HWY_MAX_LANES_D(D) * sizeof(*first) <= 16) {
    return hn::LoadU(tag, first);
  } else {
    const hn::Half<D> half;
    constexpr int64_t kPiecesInHalf = HWY_MAX_LANES_D(D) * sizeof(*first) / 32;
    return hn::Combine(tag, LoadPieces(half, first + kPiecesInHalf * pitch, pitch),
                       LoadPieces(half, first, pitch));
  }
}

// Takes 16 bytes from each of as many rows as a vector has lanes.
template <typename T>
HWY_INLINE void TransposePieces(const T* from, int64_t from_leading, T* to, int64_t to_leading) {
  const Tag<T> tag;
  const auto row = [&](int64_t i) HWY_ATTR {
    return LoadPieces(tag, from + i * from_leading, int64_t{16 / sizeof(T)} * from_leading);
  };
  const auto store_pair = [&](Vector<T> a, Vector<T> b, T* first) HWY_ATTR {
    hn::StoreU(hn::InterleaveLower(tag, a, b), tag, first);
    hn::StoreU(hn::InterleaveUpper(tag, a, b), tag, first + to_leading);
  };
  if constexpr (sizeof(T) == 8) {
    store_pair(row(0), row(1), to);
  } else {
    const Vector<T> a = row(0);
    const Vector<T> b = row(1);
    const Vector<T> c = row(2);
    const Vector<T> d = row(3);
    store_pair(hn::InterleaveLower(tag, a, c), hn::InterleaveLower(tag, b, d), to);
    store_pair(hn::InterleaveUpper(tag, a, c), hn::InterleaveUpper(tag, b, d), to + 2 * to_leading);
  }
}

template <typename T>
HWY_FLATTEN void TransposeMatrix(const T* from, int64_t from_leading, int64_t rows, int64_t columns,
                                 T* to, int64_t to_leading) {
  constexpr int64_t kPiece = 16 / sizeof(T);
  if (rows < kLanesOf<T> || columns < kPiece) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to[j * to_leading + i] = from[i * from_leading + j];
    }
    return;
  }
  // The last step along each axis may overlap the one before it.
  for (int64_t row = 0; row < rows; row += kLanesOf<T>) {
    const int64_t i = std::min(row, rows - kLanesOf<T>);
    for (int64_t column = 0; column < columns; column += kPiece) {
      const int64_t j = std::min(column, columns - kPiece);
      TransposePieces(from + i * from_leading + j, from_leading, to + j * to_leading + i,
                      to_leading);
    }
  }
}

template <typename T>
void PackPanels(const T* b, bool transposed, int64_t leading, int64_t terms, int64_t columns,
                T* panels) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  const Tag<T> tag;
  const int64_t whole = columns / kWidth * kWidth;
  if (whole < columns) std::fill_n(panels + whole * terms, kWidth * terms, T{0});
  if (transposed) {
    for (int64_t j = 0; j < columns; j += kWidth) {
      TransposeMatrix(b + j * leading, leading, std::min(kWidth, columns - j), terms,
                      panels + j * terms, kWidth);
    }
    return;
  }
  // A few rows at a time, so that both the reads and the writes run along cache lines.
  constexpr int64_t kRows = 4;
  for (int64_t first = 0; first < terms; first += kRows) {
    const int64_t end = std::min(first + kRows, terms);
    for (int64_t j = 0; j < whole; j += kWidth) {
      for (int64_t t = first; t < end; ++t) {
        const T* from = b + t * leading + j;
        T* to = panels + j * terms + t * kWidth;
        Unrolled<kWidth / kLanesOf<T>>([&](int i) HWY_ATTR {
          hn::StoreU(hn::LoadU(tag, from + i * kLanesOf<T>), tag, to + i * kLanesOf<T>);
        });
      }
    }
  }
  for (int64_t t = 0; t < terms && whole < columns; ++t) {
    std::copy_n(b + t * leading + whole, columns - whole, panels + whole * terms + t * kWidth);
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
