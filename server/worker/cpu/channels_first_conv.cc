// ConvKernel: oneDNN for float32 where it is fast, and otherwise products with unrolled windows.

#include <algorithm>

#include "common/status_macros.h"
#include "server/worker/cpu/gemm.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/onednn.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {
namespace {

// The elements of a block of unrolled windows, which should stay in the second-level cache.
constexpr int64_t kUnrolledElements = 1 << 16;
// These keep a thread's blocks of windows, weights and results within kScratchBytes.
constexpr int64_t kMostBlockTerms = 1 << 13;
constexpr int64_t kMostWidenedElements = 1 << 20;

// In elements.
struct ConvSizes {
  explicit ConvSizes(const ConvKernel& kernel)
      : plane(Volume(kernel.window, &WindowAxis::input)),
        outputs(Volume(kernel.window, &WindowAxis::output)),
        taps(Volume(kernel.window, &WindowAxis::taps)),
        terms(kernel.in_channels / kernel.groups * taps),
        image(kernel.in_channels * plane),
        result(kernel.out_channels * outputs) {}

  int64_t plane;
  int64_t outputs;  // In one plane.
  int64_t taps;
  int64_t terms;  // In one output's sum.
  int64_t image;
  int64_t result;  // Of one image.
};

// Writes what one tap reads of a plane, for a range of outputs.
template <typename T>
void UnrollTap(const Window& window, const T* plane, int64_t tap, IndexRange outputs, T* to) {
  const auto& [depth, height, width] = window;
  const int64_t z_shift = tap / (width.taps * height.taps) * depth.dilation - depth.pad_begin;
  const int64_t y_shift = tap / width.taps % height.taps * height.dilation - height.pad_begin;
  const int64_t x_shift = tap % width.taps * width.dilation - width.pad_begin;
  const IndexRange inside = IndicesWithin(x_shift, width.stride, width.output, width.input);
  std::fill_n(to, outputs.size(), T{0});
  for (int64_t row = outputs.begin / width.output; row * width.output < outputs.end; ++row) {
    const int64_t z = row / height.output * depth.stride + z_shift;
    const int64_t y = row % height.output * height.stride + y_shift;
    if (z < 0 || z >= depth.input || y < 0 || y >= height.input) continue;
    const int64_t from = (z * height.input + y) * width.input + x_shift;
    const int64_t first = row * width.output - outputs.begin;
    const int64_t end = std::min(inside.end, outputs.size() - first);
    for (int64_t x = std::max(inside.begin, -first); x < end; ++x) {
      to[first + x] = plane[from + x * width.stride];
    }
  }
}

// Multiplies the weights by blocks of unrolled windows. `T` is uint16_t for half types, whose
// blocks are widened.
template <typename T>
class UnrolledConv {
 public:
  explicit UnrolledConv(const ConvKernel& kernel)
      : kernel_(kernel),
        sizes_(kernel),
        filters_(kernel.out_channels / kernel.groups),
        block_terms_(std::min(sizes_.terms, kMostBlockTerms)),
        block_outputs_(
            std::min(sizes_.outputs, std::max<int64_t>(kUnrolledElements / sizes_.terms, 64))),
        block_filters_(kWidens ? std::min(filters_, kMostWidenedElements /
                                                        std::max(block_terms_, block_outputs_))
                               : filters_) {}

  absl::Status operator()(const Launch& launch) const {
    const int64_t blocks = DivideUp(sizes_.outputs, block_outputs_);
    const int64_t tasks = kernel_.batch * kernel_.groups * blocks;
    // Unrolling an element takes about as long as this many of a library's multiplications.
    constexpr int64_t kUnrollCost = 16;
    const int64_t grain =
        ProductGrain(tasks, Multiplications(filters_ + kUnrollCost, block_outputs_, sizes_.terms));
    const int64_t widened =
        kWidens ? block_filters_ * (block_terms_ + block_outputs_) + block_outputs_ : 0;
    const int64_t bytes = (block_terms_ * block_outputs_ + widened) * sizeof(Value);
    return ParallelTry(tasks, grain, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(const Scratch scratch, AllocateScratch(bytes));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % blocks * block_outputs_;
        for (int64_t filter = 0; filter < filters_; filter += block_filters_) {
          RETURN_IF_ERROR(RunBlock(launch, task / blocks,
                                   {filter, std::min(filter + block_filters_, filters_)},
                                   {first, std::min(first + block_outputs_, sizes_.outputs)},
                                   reinterpret_cast<Value*>(scratch.get())));
        }
      }
      return absl::OkStatus();
    });
  }

 private:
  static constexpr bool kWidens = std::is_same_v<T, uint16_t>;
  using Value = std::conditional_t<kWidens, float, T>;

  void Read(const T* from, Value* to, int64_t count) const {
    if constexpr (kWidens) {
      WidenHalves(kernel_.dtype, reinterpret_cast<const std::byte*>(from), to, count);
    } else {
      std::copy_n(from, count, to);
    }
  }

  // `group` is counted through all the images, and `filters` within it.
  absl::Status RunBlock(const Launch& launch, int64_t group, IndexRange filters, IndexRange outputs,
                        Value* unrolled) const {
    const int64_t count = outputs.size();
    const int64_t filter = group % kernel_.groups * filters_ + filters.begin;
    const T* x = reinterpret_cast<T*>(launch.inputs[0]) + group * (sizes_.image / kernel_.groups);
    const T* w = reinterpret_cast<T*>(launch.inputs[1]) + filter * sizes_.terms;
    T* y = reinterpret_cast<T*>(launch.output) +
           (group * filters_ + filters.begin) * sizes_.outputs + outputs.begin;
    Value* const widened = unrolled + block_terms_ * block_outputs_;
    Value* const sums =
        kWidens ? widened + block_filters_ * block_terms_ : reinterpret_cast<Value*>(y);
    const int64_t pitch = kWidens ? count : sizes_.outputs;
    for (int64_t i = 0; i < filters.size() && kernel_.has_bias; ++i) {
      Value bias = 0;
      Read(reinterpret_cast<T*>(launch.inputs[2]) + filter + i, &bias, 1);
      std::fill_n(sums + i * pitch, count, bias);
    }
    for (int64_t first = 0; first < sizes_.terms; first += block_terms_) {
      const int64_t terms = std::min(block_terms_, sizes_.terms - first);
      for (int64_t i = 0; i < terms; ++i) {
        T* const row = reinterpret_cast<T*>(kWidens ? sums + block_filters_ * block_outputs_
                                                    : unrolled + i * count);
        UnrollTap(kernel_.window, x + (first + i) / sizes_.taps * sizes_.plane,
                  (first + i) % sizes_.taps, outputs, row);
        if (kWidens) Read(row, unrolled + i * count, count);
      }
      for (int64_t i = 0; kWidens && i < filters.size(); ++i) {
        Read(w + i * sizes_.terms + first, widened + i * terms, terms);
      }
      const Value* weights = kWidens ? widened : reinterpret_cast<const Value*>(w + first);
      RETURN_IF_ERROR(Multiply(Gemm<Value>{filters.size(),
                                           count,
                                           terms,
                                           1,
                                           {weights, false, kWidens ? terms : sizes_.terms},
                                           {unrolled, false, count},
                                           kernel_.has_bias || first > 0,
                                           sums,
                                           pitch}));
    }
    if constexpr (kWidens) {
      for (int64_t i = 0; i < filters.size(); ++i) {
        NarrowToHalves(kernel_.dtype, sums + i * pitch,
                       reinterpret_cast<std::byte*>(y + i * sizes_.outputs), count);
      }
    }
    return absl::OkStatus();
  }

  ConvKernel kernel_;
  ConvSizes sizes_;
  int64_t filters_;  // Of a group.
  int64_t block_terms_;
  int64_t block_outputs_;
  int64_t block_filters_;
};

int64_t ImagesPerChunk(const ConvKernel& kernel) {
  const ConvSizes sizes(kernel);
  return ItemsPerChunk(kernel.batch, 4 * (sizes.image + sizes.result));
}

// A tensor in the layout that a oneDNN primitive asks for: in scratch memory, unless that is ours.
struct Relayout {
  Relayout(const dnnl::memory::desc& from, const dnnl::memory::desc& to,
           const dnnl::memory::desc& theirs) {
    if (from == to) return;
    reorder = OneDnnCall::Reorder(from, to);
    bytes = RoundUp(static_cast<int64_t>(theirs.get_size()), kBufferAlignment);
  }

  std::byte* Choose(std::byte* ours, std::byte* scratch) const {
    return bytes == 0 ? ours : scratch;
  }
  absl::Status operator()(const std::byte* from, std::byte* to) const {
    return bytes == 0 ? absl::OkStatus() : (*reorder)({from, to});
  }

  std::optional<OneDnnCall> reorder;
  int64_t bytes = 0;
};

// Nothing, for a convolution that oneDNN refuses or would be slow at.
CompiledKernel OneDnnConv(const ConvKernel& kernel) try {
  const WindowLists window(kernel.window);
  const int64_t images = ImagesPerChunk(kernel);
  Shape filters = {kernel.out_channels / kernel.groups, kernel.in_channels / kernel.groups};
  if (kernel.groups > 1) filters.insert(filters.begin(), kernel.groups);
  const auto x = DenseFloats(Joined({images, kernel.in_channels}, window.input));
  const auto w = DenseFloats(Joined(filters, window.taps));
  const auto y = DenseFloats(Joined({images, kernel.out_channels}, window.output));
  const auto bias = kernel.has_bias ? DenseFloats({kernel.out_channels}) : dnnl::memory::desc();
  const auto any = [](const dnnl::memory::desc& ours) {
    return dnnl::memory::desc(ours.get_dims(), ours.get_data_type(), dnnl::memory::format_tag::any);
  };
  const dnnl::convolution_forward::primitive_desc description(
      OneDnnEngine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
      any(x), any(w), bias, any(y), window.strides, window.gaps, window.pads_begin, window.pads_end,
      StrictAttributes());
  if (!IsOptimised(description)) return nullptr;
  const Relayout source(x, description.src_desc(), description.src_desc());
  const Relayout weights(w, description.weights_desc(), description.weights_desc());
  const Relayout result(description.dst_desc(), y, description.dst_desc());
  if (source.bytes + weights.bytes + result.bytes + OwnScratchBytes(description) >
      kMostCopyScratchBytes) {
    return nullptr;
  }
  const OneDnnCall convolve(dnnl::convolution_forward(description),
                            {{DNNL_ARG_SRC, description.src_desc()},
                             {DNNL_ARG_WEIGHTS, description.weights_desc()},
                             {DNNL_ARG_BIAS, bias},
                             {DNNL_ARG_DST, description.dst_desc()}});
  return [=, sizes = ConvSizes(kernel)](const Launch& launch) -> absl::Status {
    ASSIGN_OR_RETURN(const Scratch scratch,
                     AllocateScratch(weights.bytes + source.bytes + result.bytes));
    std::byte* const their_w = weights.Choose(launch.inputs[1], scratch.get());
    RETURN_IF_ERROR(weights(launch.inputs[1], their_w));
    for (int64_t image = 0; image < kernel.batch; image += images) {
      std::byte* const our_x = launch.inputs[0] + 4 * image * sizes.image;
      std::byte* const our_y = launch.output + 4 * image * sizes.result;
      std::byte* const their_x = source.Choose(our_x, scratch.get() + weights.bytes);
      std::byte* const their_y = result.Choose(our_y, scratch.get() + weights.bytes + source.bytes);
      RETURN_IF_ERROR(source(our_x, their_x));
      RETURN_IF_ERROR(
          convolve({their_x, their_w, kernel.has_bias ? launch.inputs[2] : nullptr, their_y}));
      RETURN_IF_ERROR(result(their_y, our_y));
    }
    return absl::OkStatus();
  };
} catch (const dnnl::error&) {
  return nullptr;
}

CompiledKernel HalfConv(const ConvKernel& kernel) {
  const ConvSizes sizes(kernel);
  ConvKernel chunk = kernel;
  chunk.dtype = DType::kFloat32;
  chunk.batch = ImagesPerChunk(kernel);
  Chunks chunks{kernel.batch / chunk.batch,
                {chunk.batch * sizes.image, kernel.out_channels * sizes.terms},
                chunk.batch * sizes.result};
  if (kernel.has_bias) chunks.input_elements.push_back(kernel.out_channels);
  if (chunks.ScratchBytes() > kMostCopyScratchBytes) return UnrolledConv<uint16_t>(kernel);
  return ThroughFloat32(kernel.dtype, std::move(chunks), CompileForCpu(chunk));
}

}  // namespace

CompiledKernel CompileChannelsFirst(const ConvKernel& kernel) {
  if (IsHalf(kernel.dtype)) return HalfConv(kernel);
  if (kernel.dtype == DType::kFloat64) return UnrolledConv<double>(kernel);
  if (CompiledKernel direct = OneDnnConv(kernel)) return direct;
  return UnrolledConv<float>(kernel);
}

}  // namespace gpuyard::server
