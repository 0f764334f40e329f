#include "server/worker/cuda/epilogue.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kFinishSource = R"(
INLINE T finish(const Params& p, Value sum, Index column, Index index) {
  if (p.bias != nullptr) sum += widen(p.bias[column]);
  if (p.residual != nullptr) sum += widen(p.residual[index]);
  return narrow(p.relu && sum <= 0 ? 0 : sum);
}
)";

// It works in place, and takes the step's own launch.
absl::StatusOr<CompiledKernel> CompileEpilogueMap(Gpu& gpu, const FinishedResult& result,
                                                  Epilogue epilogue) {
  const DType dtype = result.dtype;
  MapKernel map{.shape = {result.rows * result.columns}, .inputs = {{dtype, 0, 0, {1}}}};
  const auto last = [&] {
    return static_cast<int32_t>(map.inputs.size() + map.program.size()) - 1;
  };
  if (epilogue.has_residual) {
    map.inputs.push_back({dtype, 1, 0, {1}});
    map.program.push_back({ElementOp::kAdd, dtype, 0, 1});
  }
  if (epilogue.relu) {
    map.program.push_back({ElementOp::kConstant, dtype});
    map.program.push_back({ElementOp::kMax, dtype, last() - 1, last()});
  }
  ASSIGN_OR_RETURN(CompiledKernel compiled, CompileMap(gpu, map));
  return [compiled = std::move(compiled)](const Launch& launch) {
    return compiled({launch.lane, std::array{launch.output, launch.inputs.back()}, launch.output});
  };
}

CompiledKernel InTurn(CompiledKernel first, CompiledKernel second) {
  return [first = std::move(first), second = std::move(second)](const Launch& launch) {
    RETURN_IF_ERROR(first(launch));
    return second(launch);
  };
}

// Scaling by NaN makes NaN of every sum. The output is free to use, since it is about to be
// written.
absl::StatusOr<bool> ReluKeepsNan(Gpu& gpu, DType dtype, const LibraryKernel& kernel,
                                  const Launch& launch) {
  RETURN_IF_ERROR(kernel(launch, std::numeric_limits<double>::quiet_NaN()));
  uint64_t bits = 0;
  Stream& stream = gpu.StreamOf(launch.lane);
  const absl::Status queued =
      stream.Download(launch.output, reinterpret_cast<std::byte*>(&bits), DTypeSize(dtype));
  RETURN_IF_ERROR(stream.Wait());
  RETURN_IF_ERROR(queued);
  // Otherwise it is a zero, of either sign.
  return bits << (65 - 8 * DTypeSize(dtype)) != 0;
}

class PreferredKernel {
 public:
  PreferredKernel(Gpu& gpu, const FinishedResult& result, LibraryKernel kernel,
                  std::function<LibraryKernel(bool)> make,
                  std::function<absl::StatusOr<CompiledKernel>()> make_plain)
      : gpu_(&gpu),
        result_(result),
        kernel_(std::move(kernel)),
        make_(std::move(make)),
        make_plain_(std::move(make_plain)) {}

  absl::Status operator()(const Launch& launch) {
    RETURN_IF_ERROR(RequireComputeLane(launch.lane));
    if (plain_ == nullptr) {
      absl::Status status = RunLibrary(launch);
      if (!absl::IsUnimplemented(status)) return status;
      ASSIGN_OR_RETURN(plain_, make_plain_());
    }
    return plain_(launch);
  }

 private:
  absl::Status RunLibrary(const Launch& launch) {
    if (result_.epilogue.relu && !tested_) {
      ASSIGN_OR_RETURN(const bool keeps, ReluKeepsNan(*gpu_, result_.dtype, kernel_, launch));
      if (!keeps) {
        ASSIGN_OR_RETURN(relu_, CompileEpilogueMap(*gpu_, result_, {.relu = true}));
        kernel_ = make_(false);
      }
      tested_ = true;
    }
    if (kernel_ == nullptr) return absl::UnimplementedError("the library has no such kernel");
    RETURN_IF_ERROR(kernel_(launch, 1));
    return relu_ == nullptr ? absl::OkStatus() : relu_(launch);
  }

  Gpu* gpu_;
  FinishedResult result_;
  LibraryKernel kernel_;
  std::function<LibraryKernel(bool)> make_;
  std::function<absl::StatusOr<CompiledKernel>()> make_plain_;
  bool tested_ = false;
  CompiledKernel relu_;
  CompiledKernel plain_;
};

}  // namespace

absl::StatusOr<CompiledKernel> PreferLibrary(
    Gpu& gpu, const FinishedResult& result, std::function<LibraryKernel(bool relu)> make,
    std::function<absl::StatusOr<CompiledKernel>()> make_plain) {
  LibraryKernel kernel = make(result.epilogue.relu);
  if (kernel == nullptr) return make_plain();
  return PreferredKernel(gpu, result, std::move(kernel), std::move(make), std::move(make_plain));
}

absl::StatusOr<CompiledKernel> FinishByMaps(Gpu& gpu, const FinishedResult& result,
                                            CompiledKernel sum) {
  if (result.has_bias) {
    ASSIGN_OR_RETURN(CompiledKernel fill,
                     CompileBiasFill(gpu, result.dtype, {result.rows, result.columns, 1}));
    sum = InTurn(std::move(fill), std::move(sum));
  }
  if (result.epilogue == Epilogue()) return sum;
  ASSIGN_OR_RETURN(CompiledKernel rest, CompileEpilogueMap(gpu, result, result.epilogue));
  return InTurn(std::move(sum), std::move(rest));
}

void AddEpilogue(const ConvKernel& kernel, SourceBuilder& source) {
  source.LaunchParameter("T*", "out");
  for (const char* name : {"in", "weights", "bias", "residual"}) {
    source.LaunchParameter("const T*", name);
  }
  source.Parameter("int", "relu", kernel.epilogue.relu ? 1 : 0);
  source.Append(kFinishSource);
}

std::array<int64_t, 5> EpilogueWords(const ConvKernel& kernel, const Launch& launch) {
  return {AddressWord(launch.output), AddressWord(launch.inputs[0]), AddressWord(launch.inputs[1]),
          kernel.has_bias ? AddressWord(launch.inputs[2]) : 0,
          kernel.epilogue.has_residual ? AddressWord(launch.inputs.back()) : 0};
}

}  // namespace gpuyard::server
