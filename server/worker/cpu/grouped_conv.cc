// ConvKernels whose groups are too narrow to be good products, as depthwise ones are.

#include <utility>

#include "common/status_macros.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/window_runs.h"

namespace gpuyard::server {
namespace {

// Longer sums are left to the blocked product, which adds them up in parts.
constexpr int64_t kMostGroupTerms = 4096;

// Works on a few images at a time if their input must first be copied: to widen a half type, or to
// repeat each channel for all its filters. `T` is what the dtype is computed in.
template <typename T>
class GroupedConv {
 public:
  explicit GroupedConv(const ConvKernel& kernel)
      : kernel_(kernel),
        widens_(IsHalf(kernel.dtype)),
        depthwise_(kernel.groups == kernel.in_channels),
        repeats_(depthwise_ ? kernel.out_channels / kernel.groups : 1),
        taps_(Volume(kernel.window, &WindowAxis::taps)),
        terms_(kernel.in_channels / kernel.groups * taps_),
        image_(kernel.in_channels * Volume(kernel.window, &WindowAxis::input)),
        result_(kernel.out_channels * Volume(kernel.window, &WindowAxis::output)),
        copied_((repeats_ > 1 ? repeats_ * image_ : 0) + (widens_ ? image_ + 2 * result_ : 0)),
        images_(copied_ == 0 ? kernel.batch : ItemsPerChunk(kernel.batch, sizeof(T) * copied_)) {
    const int64_t filters = kernel.out_channels / kernel.groups;
    for (int64_t group = 0; !depthwise_ && group < kernel.groups; ++group) {
      for (int64_t i = 0; i < filters; i += loops_.lanes) {
        vectors_.push_back({group * filters + i, std::min(loops_.lanes, filters - i),
                            group * (terms_ / taps_), PackedWeights()});
      }
    }
  }

  int64_t ScratchBytes() const {
    return sizeof(T) * (PackedWeights() + (terms_ + 1) * kernel_.out_channels + images_ * copied_);
  }

  absl::Status operator()(const Launch& launch) const {
    ASSIGN_OR_RETURN(const Scratch scratch, AllocateScratch(ScratchBytes()));
    const int64_t channels = kernel_.out_channels;
    T* const weights = reinterpret_cast<T*>(scratch.get());
    T* free = weights + PackedWeights();
    Pack(Read(launch.inputs[1], 0, terms_ * channels, free), weights);
    WindowRun<T> run{.channels = channels,
                     .weights = weights,
                     .tap_weights = depthwise_ ? channels : terms_ / taps_ * loops_.lanes,
                     .filter_vectors = vectors_,
                     .relu = kernel_.epilogue.relu};
    if (kernel_.has_bias) run.bias = Read(launch.inputs[2], 0, channels, free);
    for (int64_t image = 0; image < kernel_.batch; image += images_) {
      T* next = free;
      run.x = Read(launch.inputs[0], image * image_, images_ * image_, next);
      if (repeats_ > 1) run.x = Repeat(run.x, next);
      if (kernel_.epilogue.has_residual) {
        run.residual = Read(launch.inputs.back(), image * result_, images_ * result_, next);
      }
      run.y = widens_ ? next : reinterpret_cast<T*>(launch.output) + image * result_;
      ForEachWindowRun(kernel_.window, images_, kernel_.in_channels * repeats_, run,
                       depthwise_ ? loops_.depthwise : loops_.narrow_groups);
      if constexpr (std::is_same_v<T, float>) {
        if (!widens_) continue;
        NarrowToHalves(kernel_.dtype, run.y, launch.output + 2 * image * result_,
                       images_ * result_);
      }
    }
    return absl::OkStatus();
  }

 private:
  int64_t PackedWeights() const {
    return terms_ * (depthwise_ ? kernel_.out_channels : std::ssize(vectors_) * loops_.lanes);
  }

  void Pack(const T* w, T* packed) const {
    const int64_t filters = kernel_.out_channels;
    if (depthwise_) return loops_.transpose(w, terms_, filters, terms_, packed, filters);
    for (const auto& [filter, count, channel, weights] : vectors_) {
      if (count < loops_.lanes) std::fill_n(packed + weights, terms_ * loops_.lanes, T{0});
      loops_.transpose(w + filter * terms_, terms_, count, terms_, packed + weights, loops_.lanes);
    }
  }

  // This and the next take what room they need from `free`.
  const T* Read(const std::byte* buffer, int64_t first, int64_t count, T*& free) const {
    if constexpr (std::is_same_v<T, float>) {
      if (widens_) {
        WidenHalves(kernel_.dtype, buffer + 2 * first, free, count);
        return std::exchange(free, free + count);
      }
    }
    return reinterpret_cast<const T*>(buffer) + first;
  }

  const T* Repeat(const T* x, T*& free) const {
    ParallelFor(images_ * image_, kThreadBytes / 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) std::fill_n(free + i * repeats_, repeats_, x[i]);
    });
    return std::exchange(free, free + images_ * image_ * repeats_);
  }

  ConvKernel kernel_;
  BlockLoops<T> loops_ = BlocksOf<T>();
  bool widens_;
  bool depthwise_;
  int64_t repeats_;
  int64_t taps_;
  int64_t terms_;
  int64_t image_;  // These three are elements for one image.
  int64_t result_;
  int64_t copied_;
  int64_t images_;
  std::vector<FilterVector> vectors_;
};

template <typename T>
CompiledKernel GroupedIfItFits(const ConvKernel& kernel) {
  GroupedConv<T> conv(kernel);
  if (conv.ScratchBytes() > kMostCopyScratchBytes) return nullptr;
  return conv;
}

}  // namespace

CompiledKernel CompileNarrowGroups(const ConvKernel& kernel) {
  // With more filters than this, a group is a fair product by itself.
  constexpr int64_t kMostFilters = 16;
  const int64_t terms =
      kernel.in_channels / kernel.groups * Volume(kernel.window, &WindowAxis::taps);
  if (kernel.groups == 1 || kernel.out_channels / kernel.groups > kMostFilters ||
      terms > kMostGroupTerms) {
    return nullptr;
  }
  return kernel.dtype == DType::kFloat64 ? GroupedIfItFits<double>(kernel)
                                         : GroupedIfItFits<float>(kernel);
}

}  // namespace gpuyard::server
