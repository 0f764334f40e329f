// Reads ranges of strided views into dense memory. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Calls write(position, length, output) for each part of the range that lies within one row.
template <typename T, typename Write>
HWY_INLINE void ForEachRun(int64_t position, const StridedLayout& layout, int64_t start,
                           int64_t count, T* output, const Write& write) {
  const int64_t* shape = layout.shape.data();
  const int64_t* strides = layout.strides.data();
  const size_t last = layout.shape.size() - 1;
  std::array<int64_t, kMaxRank> index;
  for (size_t i = last + 1; i-- > 0; start /= shape[i]) {
    index[i] = start % shape[i];
    position += index[i] * strides[i];
  }
  const int64_t row = shape[last];
  int64_t length = std::min(count, row - index[last]);
  int64_t row_position = position - index[last] * strides[last];
  while (true) {
    write(position, length, output);
    output += length;
    count -= length;
    if (count == 0) return;
    size_t axis = last - 1;
    for (; ++index[axis] == shape[axis]; --axis) {
      row_position -= (shape[axis] - 1) * strides[axis];
      index[axis] = 0;
    }
    position = row_position += strides[axis];
    length = std::min(count, row);
  }
}

// Stores vector_at(i) for each whole vector of a run, which must have one. The last may overlap.
template <typename T, typename VectorAt>
HWY_INLINE void StoreRun(int64_t length, T* output, const VectorAt& vector_at) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
  for (int64_t i = 0; i < length - kLanes; i += kLanes)
    hn::StoreU(vector_at(i), Tag<T>(), output + i);
  hn::StoreU(vector_at(length - kLanes), Tag<T>(), output + length - kLanes);
}

// For rows that are shorter than a vector. It fills several of them at a time, column by column.
template <typename T>
void GatherShortRows(const T* buffer, int64_t offset, const StridedLayout& layout, int64_t start,
                     int64_t count, T* output) {
  constexpr int64_t kMostRows = 256;
  const size_t axis = layout.shape.size() - 2;
  const int64_t row = layout.shape.back();
  const int64_t row_step = layout.strides[axis];
  for (const int64_t end = start + count; start < end;) {
    const T* const from = buffer + offset + ViewOffset(layout.shape, layout.strides, start);
    const int64_t left_on_axis = layout.shape[axis] - start / row % layout.shape[axis];
    const int64_t rows =
        start % row == 0 ? std::min({kMostRows, left_on_axis, (end - start) / row}) : 0;
    if (rows == 0) *output = *from;  // The range begins or ends inside a row.
    for (int64_t j = 0; j < row && rows > 0; ++j) {
      const T* const column = from + j * layout.strides.back();
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i) output[i * row + j] = column[i * row_step];
    }
    start += std::max<int64_t>(rows * row, 1);
    output += std::max<int64_t>(rows * row, 1);
  }
}

template <typename T>
void GatherView(const std::byte* buffer, int64_t offset, const StridedLayout& layout, int64_t start,
                int64_t count, std::byte* output) {
  constexpr int64_t kShortRow = 8;
  constexpr int64_t kManyRows = 16;
  if (layout.shape.size() > 1 && layout.shape.back() < kShortRow &&
      layout.shape.end()[-2] >= kManyRows) {
    return GatherShortRows(reinterpret_cast<const T*>(buffer), offset, layout, start, count,
                           reinterpret_cast<T*>(output));
  }
  const Tag<T> tag;
  const int64_t step = layout.strides.back();
  const auto copy = [=](int64_t position, int64_t length, T* to) HWY_ATTR {
    const T* from = reinterpret_cast<const T*>(buffer) + position;
    if (length < static_cast<int64_t>(hn::MaxLanes(tag)) || (step != 0 && step != 1)) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
    } else if (step == 1) {
      StoreRun(length, to, [=](int64_t i) HWY_ATTR { return hn::LoadU(tag, from + i); });
    } else {
      StoreRun(length, to, [value = *from, tag](int64_t) HWY_ATTR { return hn::Set(tag, value); });
    }
  };
  ForEachRun(offset, layout, start, count, reinterpret_cast<T*>(output), copy);
}

// The positions must fit in T.
template <typename T>
void ViewPositions(const std::byte* /*buffer*/, int64_t offset, const StridedLayout& layout,
                   int64_t start, int64_t count, std::byte* output) {
  const Tag<T> tag;
  const int64_t step = layout.strides.back();
  const Vector<T> ramp = hn::Mul(hn::Iota(tag, 0), hn::Set(tag, static_cast<T>(step)));
  const auto number = [&](int64_t position, int64_t length, T* to) HWY_ATTR {
    if (length < static_cast<int64_t>(hn::MaxLanes(tag))) {
      for (int64_t i = 0; i < length; ++i) to[i] = static_cast<T>(position + i * step);
    } else {
      StoreRun(length, to, [&](int64_t i) HWY_ATTR {
        return hn::Add(ramp, hn::Set(tag, static_cast<T>(position + i * step)));
      });
    }
  };
  ForEachRun(offset, layout, start, count, reinterpret_cast<T*>(output), number);
}

}  // namespace gpuyard::server::HWY_NAMESPACE
