// Convolutions. For each image and group, the output is the product of the weights [filters, depth]
// and the input unfolded to [depth, positions], where depth is channels times taps.
#include <algorithm>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"
#include "server/worker/cuda/window_source.h"

namespace gpuyard::server {
namespace {

// With fewer filters in a group, unfolding would cost more than the product saves.
constexpr int64_t kLeastFiltersForProduct = 4;

constexpr std::string_view kDirectConvSource = R"(
KERNEL {
  const Index i = thread_index(1);
  if (i >= p.count) return;
  Index image = i;
  const Index position = take(image, p.output_volume);
  const Index filter = take(image, p.out_channels);
  Index group = filter;
  take(group, p.filters);
  const T* in = p.in + (image * p.in_channels + group * p.channels) * p.input_volume;
  const T* weight = p.weights + filter * p.depth;
  Value sum = 0;
  ROLLED for (Index channel = 0; channel < p.channels; ++channel, in += p.input_volume) {
    for_each_tap(p, position, [&](const Tap& tap) {
      sum = fma(tap.inside ? widen(in[tap.offset]) : (Value)0, widen(*weight++), sum);
    });
  }
  p.out[i] = narrow(p.bias == nullptr ? sum : sum + widen(p.bias[filter]));
}
)";

// Each thread has one position of one plane, and writes that column of the plane's rows.
constexpr std::string_view kUnfoldSource = R"(
KERNEL {
  Index plane = thread_index(1);
  if (plane >= p.count) return;
  const Index column = take(plane, p.columns);
  if (p.first_position + column >= p.output_volume.size) return;
  const T* const in = p.in + plane * p.input_volume;
  T* out = p.out + plane * p.tap_count * p.columns.size + column;
  for_each_tap(p, p.first_position + column, [&](const Tap& tap) {
    *out = tap.inside ? __ldg(in + tap.offset) : 0;
    out += p.columns.size;
  });
}
)";

struct ConvSizes {
  explicit ConvSizes(const ConvKernel& kernel)
      : channels(kernel.in_channels / kernel.groups),
        filters(kernel.out_channels / kernel.groups),
        taps(Volume(kernel.window, &WindowAxis::taps)),
        depth(channels * taps),
        input_volume(Volume(kernel.window, &WindowAxis::input)),
        positions(Volume(kernel.window, &WindowAxis::output)),
        outputs(kernel.batch * kernel.out_channels * positions),
        largest(std::max({outputs, kernel.batch * kernel.in_channels * input_volume,
                          kernel.out_channels * depth})) {}

  int64_t channels;  // Of a group, like `filters`.
  int64_t filters;
  int64_t taps;
  int64_t depth;
  int64_t input_volume;
  int64_t positions;
  int64_t outputs;
  int64_t largest;  // Of the tensors.
};

absl::StatusOr<CompiledKernel> CompileDirectPlanarConv(Gpu& gpu, const ConvKernel& kernel) {
  const ConvSizes sizes(kernel);
  SourceBuilder source = WindowSource(kernel.window, sizes.largest);
  source.ElementType(kernel.dtype);
  source.LaunchParameter("T*", "out");
  for (const char* name : {"in", "weights", "bias"}) source.LaunchParameter("const T*", name);
  source.Parameter("Index", "count", sizes.outputs);
  source.Parameter("Index", "in_channels", kernel.in_channels);
  source.Parameter("Index", "channels", sizes.channels);
  source.Parameter("Index", "depth", sizes.depth);
  source.Divisor("out_channels", kernel.out_channels);
  source.Divisor("filters", sizes.filters);
  source.Append(kDirectConvSource);
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  const Grid grid{DivideUp(sizes.outputs, kBlockThreads)};
  return
      [loaded = std::move(loaded), grid, has_bias = kernel.has_bias](const Launch& launch) mutable {
        return loaded.Run(
            launch.lane, grid,
            {AddressWord(launch.output), AddressWord(launch.inputs[0]),
             AddressWord(launch.inputs[1]), has_bias ? AddressWord(launch.inputs[2]) : 0});
      };
}

// For `images` whose unfolded rows are `leading` apart, and have `columns` of the positions.
Product ConvProduct(const ConvKernel& kernel, int64_t images, int64_t columns, int64_t leading) {
  const ConvSizes sizes(kernel);
  const int64_t unfolded = sizes.depth * leading;
  const int64_t results = sizes.filters * sizes.positions;
  return {{.dtype = kernel.dtype,
           .m = sizes.filters,
           .n = columns,
           .k = sizes.depth,
           .batch = {images, kernel.groups},
           .a = {.leading = sizes.depth, .batch_strides = {0, sizes.filters * sizes.depth}},
           .b = {.leading = leading, .batch_strides = {kernel.groups * unfolded, unfolded}},
           .has_bias = kernel.has_bias,
           .allow_tf32 = kernel.allow_tf32},
          {.leading = sizes.positions, .batch_strides = {kernel.groups * results, results}}};
}

// The input is its own unfolding.
CompiledKernel PointwiseConv(Blas& blas, const ConvKernel& kernel) {
  const int64_t positions = ConvSizes(kernel).positions;
  return [&blas,
          product = ConvProduct(kernel, kernel.batch, positions, positions)](const Launch& launch) {
    return blas.Multiply(launch.lane, product, {launch.inputs[1], launch.inputs[0], launch.output});
  };
}

// The workspace takes several whole images at a time, or else `columns` positions of one.
absl::StatusOr<CompiledKernel> CompileUnfoldingConv(Gpu& gpu, Blas& blas, const ConvKernel& kernel,
                                                    int64_t columns) {
  const ConvSizes sizes(kernel);
  const int64_t size = DTypeSize(kernel.dtype);
  const int64_t images =
      gpu.unfolded().bytes() / (kernel.in_channels * sizes.taps * columns * size);
  SourceBuilder source = WindowSource(kernel.window, sizes.largest);
  source.Type("T", StoredType(kernel.dtype));
  source.LaunchParameter("T*", "out");
  source.LaunchParameter("const T*", "in");
  source.LaunchParameter("Index", "count");
  source.LaunchParameter("Index", "first_position");
  source.Parameter("Index", "tap_count", sizes.taps);
  source.Divisor("columns", columns);
  source.Append(kUnfoldSource);
  ASSIGN_OR_RETURN(LoadedKernel unfold, gpu.Load(source));
  return
      [=, &gpu, &blas, unfold = std::move(unfold)](const Launch& launch) mutable -> absl::Status {
        ASSIGN_OR_RETURN(std::byte* const unfolded, gpu.unfolded().Get(launch.lane));
        for (int64_t image = 0; image < kernel.batch; image += images) {
          const int64_t taken = std::min(images, kernel.batch - image);
          const int64_t count = taken * kernel.in_channels * columns;
          const std::byte* in =
              launch.inputs[0] + image * kernel.in_channels * sizes.input_volume * size;
          std::byte* out = launch.output + image * kernel.out_channels * sizes.positions * size;
          for (int64_t first = 0; first < sizes.positions; first += columns) {
            RETURN_IF_ERROR(unfold.Run(launch.lane, {DivideUp(count, kBlockThreads)},
                                       {AddressWord(unfolded), AddressWord(in), count, first}));
            RETURN_IF_ERROR(blas.Multiply(
                launch.lane,
                ConvProduct(kernel, taken, std::min(columns, sizes.positions - first), columns),
                {launch.inputs[1], unfolded, out + first * size}));
          }
        }
        return absl::OkStatus();
      };
}

}  // namespace

absl::StatusOr<CompiledKernel> CompilePlanarConv(Gpu& gpu, Blas& blas, const ConvKernel& kernel) {
  const ConvSizes sizes(kernel);
  const bool is_pointwise = std::ranges::all_of(kernel.window, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  });
  // Unfolded rows are whole packs, since tensor cores are fastest on aligned rows.
  const int64_t width = kPackBytes / DTypeSize(kernel.dtype);
  const int64_t packs_that_fit =
      gpu.unfolded().bytes() / kPackBytes / (kernel.in_channels * sizes.taps);
  const int64_t columns = std::min(packs_that_fit, DivideUp(sizes.positions, width)) * width;
  const bool is_depthwise = sizes.channels == 1 && kernel.groups > 1;
  if (is_depthwise ||
      (!is_pointwise && (sizes.filters < kLeastFiltersForProduct || columns == 0))) {
    return CompileDirectPlanarConv(gpu, kernel);
  }
  ASSIGN_OR_RETURN(CompiledKernel multiply, is_pointwise
                                                ? PointwiseConv(blas, kernel)
                                                : CompileUnfoldingConv(gpu, blas, kernel, columns));
  if (!kernel.has_bias) return multiply;
  ASSIGN_OR_RETURN(
      CompiledKernel fill,
      CompileBiasFill(gpu, kernel.dtype, {kernel.batch, kernel.out_channels, sizes.positions}));
  return [fill = std::move(fill), multiply = std::move(multiply)](const Launch& launch) {
    RETURN_IF_ERROR(fill(launch));
    return multiply(launch);
  };
}

}  // namespace gpuyard::server
