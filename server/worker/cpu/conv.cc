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
// oneDNN's copies of one image may take this much.
constexpr int64_t kLargestReorderBytes = 16 * kScratchBytes;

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

template <typename T>
CompiledKernel UnrolledConv(const ConvKernel& kernel) {
  const ConvSizes sizes(kernel);
  const int64_t filters = kernel.out_channels / kernel.groups;
  const int64_t block =
      std::min(sizes.outputs, std::max<int64_t>(kUnrolledElements / sizes.terms, 64));
  const int64_t blocks = DivideUp(sizes.outputs, block);
  const int64_t tasks = kernel.batch * kernel.groups * blocks;
  // Unrolling an element takes about as long as this many of a library's multiplications.
  constexpr int64_t kUnrollCost = 16;
  const int64_t grain =
      ProductGrain(tasks, Multiplications(filters + kUnrollCost, block, sizes.terms));
  return [=](const Launch& launch) {
    return ParallelTry(tasks, grain, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(const Scratch scratch, AllocateScratch(sizes.terms * block * sizeof(T)));
      T* const unrolled = reinterpret_cast<T*>(scratch.get());
      for (int64_t task = begin; task < end; ++task) {
        const int64_t group = task / blocks;  // Counted through all the images.
        const int64_t filter = group % kernel.groups * filters;
        const int64_t first = task % blocks * block;
        const int64_t count = std::min(block, sizes.outputs - first);
        const T* x = reinterpret_cast<T*>(launch.inputs[0]) + group * (sizes.image / kernel.groups);
        const T* w = reinterpret_cast<T*>(launch.inputs[1]) + filter * sizes.terms;
        T* y = reinterpret_cast<T*>(launch.output) + group * filters * sizes.outputs + first;
        for (int64_t term = 0; term < sizes.terms; ++term) {
          UnrollTap(kernel.window, x + term / sizes.taps * sizes.plane, term % sizes.taps,
                    {first, first + count}, unrolled + term * count);
        }
        for (int64_t i = 0; i < filters && kernel.has_bias; ++i) {
          std::fill_n(y + i * sizes.outputs, count,
                      reinterpret_cast<T*>(launch.inputs[2])[filter + i]);
        }
        RETURN_IF_ERROR(Multiply(Gemm<T>{filters,
                                         count,
                                         sizes.terms,
                                         1,
                                         {w, false, sizes.terms},
                                         {unrolled, false, count},
                                         kernel.has_bias,
                                         y,
                                         sizes.outputs}));
      }
      return absl::OkStatus();
    });
  };
}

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
  if (source.bytes + result.bytes > kLargestReorderBytes) return nullptr;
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
  return ThroughFloat32(kernel.dtype, std::move(chunks), CompileForCpu(chunk));
}

}  // namespace

CompiledKernel CompileForCpu(const ConvKernel& kernel) {
  if (IsHalf(kernel.dtype)) return HalfConv(kernel);
  if (kernel.dtype == DType::kFloat64) return UnrolledConv<double>(kernel);
  if (CompiledKernel direct = OneDnnConv(kernel)) return direct;
  return UnrolledConv<float>(kernel);
}

}  // namespace gpuyard::server
