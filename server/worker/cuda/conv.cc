// Convolutions. Without cuDNN, the output is the product of the input, unfolded to a row of taps
// and channels for each position, and the weights.
#include "server/worker/cuda/conv.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"
#include "server/worker/cuda/window_source.h"

namespace gpuyard::server {
namespace {

// With fewer filters in a group, unfolding would cost more than the product saves.
constexpr int64_t kFewestFiltersForProduct = 4;
// Each part of the output then starts with a pack.
constexpr int64_t kRowsPerAlignedPart = 8;

// Each thread moves one unit of a group's channels, to [position, group, tap, channel].
constexpr std::string_view kUnfoldingSource = R"(
KERNEL {
  const Index i = thread_index(1);
  if (i >= p.count) return;
  Index image = i;
  const Index unit = take(image, p.group_units);
  Index step[3], output[3];
  UNROLLED for (int axis = 2; axis >= 0; --axis) step[axis] = take(image, p.window[axis]);
  const Index group = take(image, p.groups);
  image += p.first_row;
  UNROLLED for (int axis = 2; axis >= 0; --axis) output[axis] = take(image, p.output[axis]);
  Tap tap = {{0, 0, 0}, image, true, true};
  UNROLLED for (int axis = 0; axis < 3; ++axis) tap = along(p, axis, tap, output[axis], step[axis]);
  Unit value = {};
  if (tap.inside) value = p.in[(tap.offset * p.groups.size + group) * p.group_units.size + unit];
  p.out[i] = value;
}
)";

// Of `rows` unfolded rows. Each group has its own columns of those, and of the output.
Product UnfoldedProduct(const ConvKernel& kernel, int64_t rows) {
  const ConvCounts counts(kernel);
  return {{.dtype = kernel.dtype,
           .m = rows,
           .n = counts.filters,
           .k = counts.depth,
           .batch = {kernel.groups},
           .a = {.leading = kernel.groups * counts.depth, .batch_strides = {counts.depth}},
           .b = {.transposed = true,
                 .leading = counts.depth,
                 .batch_strides = {counts.filters * counts.depth}},
           .has_bias = kernel.has_bias,
           .allow_tf32 = kernel.allow_tf32,
           .epilogue = kernel.epilogue},
          {.leading = kernel.out_channels, .batch_strides = {counts.filters}}};
}

// The workspace takes `part_rows` at a time.
absl::StatusOr<CompiledKernel> CompileUnfolding(Gpu& gpu, Blas& blas, const ConvKernel& kernel,
                                                int64_t part_rows) {
  const ConvCounts counts(kernel);
  const int64_t size = DTypeSize(kernel.dtype);
  const int64_t unit = std::gcd(counts.channels, kPackBytes / size);
  SourceBuilder source = WindowSource(kernel.window, counts.largest);
  source.Type("Unit", absl::StrCat("Pack<", StoredType(kernel.dtype), ", ", unit, ">"));
  source.LaunchParameter("Unit*", "out");
  source.LaunchParameter("const Unit*", "in");
  source.LaunchParameter("Index", "count");
  source.LaunchParameter("Index", "first_row");
  source.Divisor("group_units", counts.channels / unit);
  source.Divisor("groups", kernel.groups);
  source.Divisors("window", {kernel.window[0].taps, kernel.window[1].taps, kernel.window[2].taps});
  source.Append(kUnfoldingSource);
  ASSIGN_OR_RETURN(LoadedKernel unfold, gpu.Load(source));
  ASSIGN_OR_RETURN(CompiledKernel whole,
                   CompileProduct(gpu, blas, UnfoldedProduct(kernel, part_rows)));
  CompiledKernel rest;
  if (counts.rows % part_rows != 0) {
    ASSIGN_OR_RETURN(rest,
                     CompileProduct(gpu, blas, UnfoldedProduct(kernel, counts.rows % part_rows)));
  }
  return [=, &gpu](const Launch& launch) mutable -> absl::Status {
    std::vector<std::byte*> inputs(launch.inputs.begin(), launch.inputs.end());
    ASSIGN_OR_RETURN(inputs[0], gpu.unfolded().Get(launch.lane));
    for (int64_t first = 0; first < counts.rows; first += part_rows) {
      const int64_t rows = std::min(part_rows, counts.rows - first);
      const int64_t count = rows * kernel.in_channels * counts.taps / unit;
      RETURN_IF_ERROR(
          unfold.Run(launch.lane, {DivideUp(count, kBlockThreads)},
                     {AddressWord(inputs[0]), AddressWord(launch.inputs[0]), count, first}));
      const int64_t offset = first * kernel.out_channels * size;
      if (kernel.epilogue.has_residual) inputs.back() = launch.inputs.back() + offset;
      RETURN_IF_ERROR(
          (rows == part_rows ? whole : rest)({launch.lane, inputs, launch.output + offset}));
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<CompiledKernel> CompileWithoutCudnn(Gpu& gpu, Blas& blas, const ConvKernel& kernel) {
  const ConvCounts counts(kernel);
  const int64_t rows_that_fit =
      gpu.unfolded().bytes() / (kernel.in_channels * counts.taps * DTypeSize(kernel.dtype));
  const int64_t part_rows = counts.rows <= rows_that_fit
                                ? counts.rows
                                : rows_that_fit / kRowsPerAlignedPart * kRowsPerAlignedPart;
  if (counts.filters < kFewestFiltersForProduct || part_rows == 0) {
    return CompileDirectConv(gpu, kernel);
  }
  return CompileUnfolding(gpu, blas, kernel, part_rows);
}

absl::Status CheckCudnn(Gpu& gpu, Cudnn& cudnn, DType dtype) {
  const WindowAxis axis = {.input = 9, .output = 9, .taps = 3, .pad_begin = 1, .pad_end = 1};
  const ConvKernel sample = {.dtype = dtype,
                             .batch = 2,
                             .in_channels = 16,
                             .out_channels = 16,
                             .window = {WindowAxis(), axis, axis},
                             .has_bias = true,
                             .allow_tf32 = dtype == DType::kFloat32,
                             .channels_last = true,
                             .epilogue = {.has_residual = true}};
  const LibraryKernel fast = MakeCudnnConv(gpu, cudnn, sample);
  if (fast == nullptr) return absl::UnimplementedError("it refused a plain convolution");
  ASSIGN_OR_RETURN(const CompiledKernel plain, CompileDirectConv(gpu, sample));
  const int64_t elements = ConvCounts(sample).largest;
  return CompareOnSamples(gpu, [&](const Launch& launch) { return fast(launch, 1); }, plain,
                          {dtype, 4, elements, elements});
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileConv(Gpu& gpu, Blas& blas, Cudnn& cudnn,
                                           const ConvKernel& kernel) {
  const ConvCounts counts(kernel);
  if (counts.channels == 1 && kernel.groups > 1) return CompileDirectConv(gpu, kernel);
  const bool is_pointwise = std::ranges::all_of(kernel.window, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.output == axis.input;
  });
  // The input is then its own unfolding.
  if (is_pointwise) return CompileProduct(gpu, blas, UnfoldedProduct(kernel, counts.rows));

  const auto make_plain = [&gpu, &blas, kernel] { return CompileWithoutCudnn(gpu, blas, kernel); };
  // Off the tensor cores, unfolding costs little beside the product.
  const bool uses_tensor_cores =
      gpu.architecture() >= 80 && (IsHalf(kernel.dtype) || kernel.allow_tf32);
  if (!uses_tensor_cores || !cudnn.Start()) return make_plain();
  ASSIGN_OR_RETURN(const bool allowed,
                   gpu.fast_paths().Allows(absl::StrCat(DTypeName(kernel.dtype),
                                                        " convolutions by cuDNN ", cudnn.version()),
                                           [&] { return CheckCudnn(gpu, cudnn, kernel.dtype); }));
  if (!allowed) return make_plain();
  const auto make = [&gpu, &cudnn, kernel](bool relu) {
    ConvKernel asked = kernel;
    asked.epilogue.relu = relu;
    return MakeCudnnConv(gpu, cudnn, asked);
  };
  return PreferLibrary(
      gpu, {kernel.dtype, counts.rows, kernel.out_channels, kernel.has_bias, kernel.epilogue}, make,
      make_plain);
}

}  // namespace gpuyard::server
