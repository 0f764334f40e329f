// ConvKernel: a product whose left operand has each output's window as a row.

#include <cstring>

#include "server/worker/cpu/blocked_product.h"
#include "server/worker/cpu/kernels.h"

namespace gpuyard::server {
namespace {

// Calling memcpy would take longer than copying a few channels does.
inline void CopyRun(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kPiece = 16;
  if (bytes < kPiece || bytes > 8 * kPiece) {
    std::memcpy(to, from, bytes);
    return;
  }
  for (int64_t i = 0; i < bytes; i += kPiece) {
    const int64_t at = std::min(i, bytes - kPiece);
    std::memcpy(to + at, from + at, kPiece);
  }
}

// Unfolds the windows of one group's channels. It counts in bytes, and so suits any dtype.
class WindowUnfolder final : public RowMaker {
 public:
  explicit WindowUnfolder(const ConvKernel& kernel)
      : window_(kernel.window),
        size_(DTypeSize(kernel.dtype)),
        channels_(kernel.in_channels / kernel.groups),
        pixel_bytes_(size_ * kernel.in_channels),
        middle_end_(MiddleOutputs(window_[2]).end),
        reads_runs_(kernel.packed) {}

  void Select(IndexRange terms) override {
    const auto& [depth, height, width] = window_;
    terms_ = terms.size();
    taps_.clear();
    runs_.clear();
    for (int64_t term = terms.begin; term < terms.end;) {
      const int64_t tap = term / channels_;
      const int64_t end = std::min((tap + 1) * channels_, terms.end);
      const Point shift = {tap / (width.taps * height.taps) * depth.dilation,
                           tap / width.taps % height.taps * height.dilation,
                           tap % width.taps * width.dilation};
      const Run run{Offset(shift) + size_ * (term - tap * channels_), size_ * (end - term)};
      taps_.push_back({shift, run});
      if (!runs_.empty() && runs_.back().offset + runs_.back().bytes == run.offset) {
        runs_.back().bytes += run.bytes;
      } else {
        runs_.push_back(run);
      }
      term = end;
    }
    term_runs_.clear();
    for (const Run run : runs_) term_runs_.push_back({run.offset / size_, run.bytes / size_});
  }

  Rows Make(const std::byte* x, IndexRange rows, std::byte* to) override {
    const Rows written{to, terms_};
    bool all_padding = true;
    if (rows.begin != row_) MoveTo(rows.begin);
    while (row_ < rows.end) {
      Point corner;
      bool inside = true;
      for (size_t i = 0; i < corner.size(); ++i) {
        const WindowAxis& axis = window_[i];
        corner[i] = output_[i] * axis.stride - axis.pad_begin;
        inside &= corner[i] >= 0 && corner[i] + (axis.taps - 1) * axis.dilation < axis.input;
      }
      const int64_t first = Offset({image_ * window_[0].input + corner[0], corner[1], corner[2]});
      if (inside) {
        const int64_t count = std::min(middle_end_ - output_[2], rows.end - row_);
        Advance(count);
        if (count == rows.size()) {
          const int64_t leading = window_[2].stride * pixel_bytes_ / size_;
          if (runs_.size() == 1) return {x + first + runs_[0].offset, leading};
          if (reads_runs_) return {x + first, leading, term_runs_};
        }
        to = CopyWindows(x + first, count, to);
        all_padding = false;
        continue;
      }
      for (const auto& [shift, run] : taps_) {
        if (IsInside(corner, shift)) {
          std::memcpy(to, x + (first + run.offset), run.bytes);
          all_padding = false;
        } else {
          std::memset(to, 0, run.bytes);
        }
        to += run.bytes;
      }
      Advance(1);
    }
    // With a wide dilation, most taps are in the padding.
    return all_padding ? Rows{} : written;
  }

 private:
  using Point = std::array<int64_t, 3>;

  // Part of a row, and where it is found from the window's corner.
  struct Run {
    int64_t offset;
    int64_t bytes;
  };

  struct Tap {
    Point shift;
    Run run;
  };

  int64_t Offset(const Point& point) const {
    return ((point[0] * window_[1].input + point[1]) * window_[2].input + point[2]) * pixel_bytes_;
  }

  bool IsInside(const Point& corner, const Point& shift) const {
    for (size_t i = 0; i < corner.size(); ++i) {
      if (corner[i] + shift[i] < 0 || corner[i] + shift[i] >= window_[i].input) return false;
    }
    return true;
  }

  void MoveTo(int64_t row) {
    row_ = image_ = row;
    for (size_t i = output_.size(); i-- > 0; image_ /= window_[i].output) {
      output_[i] = image_ % window_[i].output;
    }
  }

  // Of neighbouring outputs, all inside the input. It returns the end of what it wrote.
  std::byte* CopyWindows(const std::byte* corner, int64_t count, std::byte* to) const {
    const int64_t step = window_[2].stride * pixel_bytes_;
    const std::span<const Run> runs = runs_;
    for (int64_t i = 0; i < count; ++i) {
      for (const Run run : runs) {
        CopyRun(to, corner + i * step + run.offset, run.bytes);
        to += run.bytes;
      }
    }
    return to;
  }

  // At most to the start of the next line of outputs.
  void Advance(int64_t count) {
    row_ += count;
    output_[2] += count - 1;
    for (size_t i = output_.size(); i-- > 0; output_[i] = 0) {
      if (++output_[i] < window_[i].output) return;
    }
    ++image_;
  }

  Window window_;
  int64_t size_;
  int64_t channels_;
  int64_t pixel_bytes_;
  int64_t middle_end_;
  bool reads_runs_;  // Whether the product can read several runs where they lie.
  int64_t terms_ = 0;
  std::vector<Tap> taps_;
  std::vector<Run> runs_;  // The taps, with neighbours joined.
  std::vector<TermRun> term_runs_;
  int64_t row_ = 0;  // The next one, which is for the output `output_` of `image_`.
  int64_t image_ = 0;
  Point output_{};
};

// If so, the input is the left operand as it stands.
bool IsPointwise(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  });
}

}  // namespace

CompiledKernel CompileForCpu(const ConvKernel& kernel) {
  if (!kernel.channels_last) {
    return [](const Launch&) { return absl::InternalError("a convolution is not channels-last"); };
  }
  if (CompiledKernel banded = CompileDepthwise(kernel)) return banded;
  if (CompiledKernel direct = CompileNarrowGroups(kernel)) return direct;
  const int64_t channels = kernel.in_channels / kernel.groups;
  const int64_t terms = channels * Volume(kernel.window, &WindowAxis::taps);
  const BlockedProduct product{.dtype = kernel.dtype,
                               .count = kernel.groups,
                               .m = kernel.batch * Volume(kernel.window, &WindowAxis::output),
                               .n = kernel.out_channels / kernel.groups,
                               .k = terms,
                               .a_leading = kernel.in_channels,
                               .b_transposed = true,
                               .b_leading = terms,
                               .c_leading = kernel.out_channels,
                               .relu = kernel.epilogue.relu,
                               .b_packed = kernel.packed,
                               .run_terms = IsPointwise(kernel.window) ? 0 : channels};
  return WithWinograd(kernel, [=](const Launch& launch) {
    const auto locate = [&](int64_t group) -> BlockedProduct::Matrices {
      const int64_t size = DTypeSize(kernel.dtype);
      const int64_t filter = size * group * product.n;
      return {launch.inputs[0] + size * group * channels, launch.inputs[1] + filter * terms,
              kernel.has_bias ? launch.inputs[2] + filter : nullptr,
              kernel.epilogue.has_residual ? launch.inputs.back() + filter : nullptr,
              launch.output + filter};
    };
    return product.Run(locate, [&]() -> std::unique_ptr<RowMaker> {
      return IsPointwise(kernel.window) ? nullptr : std::make_unique<WindowUnfolder>(kernel);
    });
  });
}

}  // namespace gpuyard::server
