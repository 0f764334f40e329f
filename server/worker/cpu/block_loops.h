// The inner loops of products, attention and windows, on the processor's widest vectors.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace gpuyard::server {

// Brings a matrix into the cache a few lines at a time, while other work hides the wait.
class Prefetcher {
 public:
  Prefetcher() = default;
  // It is done after `steps` calls of Step().
  Prefetcher(const void* first, int64_t rows, int64_t row_bytes, int64_t pitch, int64_t steps)
      : row_(static_cast<const std::byte*>(first)),
        rows_(rows),
        row_bytes_(row_bytes),
        pitch_(pitch),
        lines_per_step_(std::min(rows * (row_bytes / kLine + 1) / steps + 1, kMostLines)) {}

  void Step() {
    for (int64_t wanted = lines_per_step_; wanted > 0 && rows_ > 0;) {
      const int64_t end = std::min(at_ + wanted * kLine, row_bytes_);
      int64_t at = at_;
      for (; at < end; at += kLine, --wanted) __builtin_prefetch(row_ + at, 0, 2);
      at_ = at < row_bytes_ ? at : 0;
      if (at_ == 0 && --rows_ > 0) row_ += pitch_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;
  // A core has only so many reads from memory under way, and waits if it is asked for more.
  static constexpr int64_t kMostLines = 32;

  const std::byte* row_ = nullptr;
  int64_t rows_ = 0;
  int64_t row_bytes_ = 0;
  int64_t pitch_ = 0;
  int64_t lines_per_step_ = 0;
  int64_t at_ = 0;
};

// A panel of a right operand is one cache line wide.
template <typename T>
inline constexpr int64_t kPanelWidth = 64 / sizeof(T);

// Terms that lie side by side in each row of a left operand.
struct TermRun {
  int64_t offset;  // From the row's start.
  int64_t terms;
};

// A few rows of c = alpha a b + addend + residual, and then perhaps Relu.
template <typename T>
struct Strip {
  int64_t rows = 0;  // At most BlockLoops::strip_rows.
  int64_t columns = 0;
  int64_t terms = 0;
  const T* a = nullptr;
  int64_t a_leading = 0;
  std::span<const TermRun> runs;  // Empty if all the terms are one run.
  const T* panels = nullptr;      // b, as from BlockLoops::pack.
  int64_t panel_pitch = 0;
  T* c = nullptr;
  int64_t c_leading = 0;
  T alpha = 1;
  const T* addend = nullptr;  // Null, a bias whose leading size is 0, or c itself.
  int64_t addend_leading = 0;
  const T* residual = nullptr;  // Null, or laid out as c is.
  bool relu = false;
  std::array<Prefetcher*, 2> ahead{};  // Each is null, or takes a step for each panel.
  // What to bring into the cache meanwhile, beside the first panel. Each later panel's is a
  // panel_pitch further on. It need not be valid memory.
  struct Fetch {
    uintptr_t address = 0;
    int64_t bytes_per_term = 0;
  } fetch;
};

// As many of a group's filters as a vector has lanes, or the rest of them.
struct FilterVector {
  int64_t filter;
  int64_t count;
  int64_t channel;  // The group's first.
  int64_t weights;  // Where theirs start. They are [taps, the group's channels, lanes].
};

// Neighbouring outputs whose windows have the same taps inside the input. Channels are last.
template <typename T>
struct WindowRun {
  struct Axis {
    int64_t taps = 0;
    int64_t x_step = 0;
    int64_t weight_step = 0;
  };

  int64_t outputs = 0;
  int64_t channels = 0;  // Of y.
  std::array<Axis, 3> axes;
  const T* x = nullptr;  // At the first output's first tap.
  int64_t x_step = 0;    // From one output to the next.
  T* y = nullptr;
  T divisor = 1;  // For an average. The rest are for a convolution.
  const T* weights = nullptr;
  int64_t tap_weights = 0;                       // From one tap to the next.
  std::span<const FilterVector> filter_vectors;  // Unless it is depthwise.
  const T* bias = nullptr;
  const T* residual = nullptr;
  bool relu = false;
};

template <typename T>
struct BlockLoops {
  int64_t lanes = 0;
  int64_t strip_rows = 0;
  int64_t panel_columns = 0;  // Whole panels, which are multiplied at once.
  // Copies b(terms, columns) as [panels, terms, kPanelWidth], with zeros after its last column.
  void (*pack)(const T* b, bool transposed, int64_t leading, int64_t terms, int64_t columns,
               T* panels) = nullptr;
  void (*multiply)(const Strip<T>& strip) = nullptr;
  // The same with no panels, for a b that is transposed.
  void (*multiply_by_dots)(const Strip<T>& strip, const T* b, int64_t b_leading) = nullptr;
  // Element (i, j) of from(rows, columns) becomes element (j, i) of `to`.
  void (*transpose)(const T* from, int64_t from_leading, int64_t rows, int64_t columns, T* to,
                    int64_t to_leading) = nullptr;

  void (*narrow_groups)(const WindowRun<T>& run) = nullptr;
  void (*depthwise)(const WindowRun<T>& run) = nullptr;
  void (*window_max)(const WindowRun<T>& run) = nullptr;
  void (*window_average)(const WindowRun<T>& run) = nullptr;

  // A strip of one or two rows has too few sums to keep the processor busy, so the last two strips
  // share what is left.
  int64_t RowsOfStrip(int64_t left) const {
    return left <= strip_rows ? left : std::min(strip_rows, (left + 1) / 2);
  }
};

// Each tile of 4x4 inputs becomes this many points, and each point has a product of its own.
inline constexpr int64_t kWinogradPoints = 16;

// The sums of some tiles, and where their outputs go. The pointers are to the first filter's.
struct WinogradTiles {
  // For each tile's 2x2 outputs, the offset in y and the residual. It is negative past an edge.
  std::span<const std::array<int64_t, 4>> places;
  int64_t columns = 0;
  const float* sums = nullptr;
  int64_t tile_pitch = 0;
  int64_t point_pitch = 0;
  float* y = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  bool relu = false;
};

struct WinogradLoops {
  // There are at least as many channels as a vector has lanes.
  void (*input)(const std::array<const float*, kWinogradPoints>& pixels, int64_t channels,
                float* to, int64_t point_pitch) = nullptr;
  // Transforms `count` weights of each of the nine taps. They are whole vectors.
  void (*filters)(const float* taps, int64_t tap_pitch, int64_t count, float* to,
                  int64_t point_pitch) = nullptr;
  // Returns whether all the outputs were finite before their bias.
  bool (*output)(const WinogradTiles& tiles) = nullptr;
};

inline constexpr int64_t kBandChannels = 16;
// A band's loop may work out this many outputs past the end of a line. It does not store them.
inline constexpr int64_t kMostSpareOutputs = 7;

// Some lines of a depthwise convolution's output, for kBandChannels channels.
struct DepthwiseBand {
  int64_t lines = 0;
  int64_t columns = 0;
  const float* padded = nullptr;  // The input, as [lines, padded_columns, kBandChannels].
  int64_t padded_columns = 0;
  const float* weights = nullptr;  // [taps, kBandChannels]
  int64_t line_taps = 0;
  int64_t line_stride = 0;
  float* y = nullptr;
  int64_t y_step = 0;
  int64_t y_line_step = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;
  bool relu = false;
};

using DepthwiseLoop = void (*)(const DepthwiseBand& band);

// What a softmax knows of the scores so far. `sum` is of e^(score - most).
struct RunningSoftmax {
  float most;
  float sum;
};

// Takes in more scores, and replaces each by e^(score - most). What was added up from earlier ones
// must be multiplied by the result. It overwrites up to kGranule floats after the scores.
using SoftmaxLoop = float (*)(float* scores, int64_t count, RunningSoftmax& softmax);

struct AllBlockLoops {
  BlockLoops<float> floats;
  BlockLoops<double> doubles;
  SoftmaxLoop softmax = nullptr;
  WinogradLoops winograd;
  // By the taps and the stride along a line. It gives null if there is no such loop.
  DepthwiseLoop (*depthwise_loop)(int64_t taps, int64_t stride) = nullptr;
  // Copies kBandChannels channels of pixels that are `step` apart, side by side.
  void (*copy_pixels)(const float* from, int64_t step, int64_t count, float* to) = nullptr;
};

const AllBlockLoops& Blocks();

template <typename T>
const BlockLoops<T>& BlocksOf() {
  if constexpr (sizeof(T) == sizeof(float)) {
    return Blocks().floats;
  } else {
    return Blocks().doubles;
  }
}

}  // namespace gpuyard::server
