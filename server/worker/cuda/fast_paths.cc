#include "server/worker/cuda/fast_paths.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "common/status_macros.h"
#include "server/base/verdicts.h"
#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {
namespace {

void StoreSample(DType dtype, float value, std::byte* to) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t stored = dtype == DType::kFloat32 ? bits
                          : dtype == DType::kFloat16
                              ? std::bit_cast<uint16_t>(static_cast<_Float16>(value))
                              : bits >> 16;
  std::memcpy(to, &stored, DTypeSize(dtype));
}

float LoadSample(DType dtype, const std::byte* from) {
  uint32_t bits = 0;
  std::memcpy(&bits, from, DTypeSize(dtype));
  if (dtype == DType::kFloat16) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return std::bit_cast<float>(dtype == DType::kFloat32 ? bits : bits << 16);
}

}  // namespace

absl::StatusOr<bool> FastPaths::Allows(const std::string& path,
                                       absl::FunctionRef<absl::Status()> check) {
  if (const auto known = verdicts_.find(path); known != verdicts_.end()) return known->second;
  const std::string subject = absl::StrCat(path, " on ", model_);
  std::optional<Verdict> verdict = ReadVerdict(cache_folder_, subject);
  if (!verdict.has_value() || verdict->versions != versions_) {
    absl::Status checked = check();
    // A full card says nothing about the path.
    if (absl::IsResourceExhausted(checked)) return false;
    verdict = {subject, versions_, std::string(checked.message())};
    WriteVerdict(cache_folder_, *verdict);
    if (absl::IsAborted(checked)) return checked;
  }
  return verdicts_[path] = verdict->fault.empty();
}

absl::Status CompareOnSamples(Gpu& gpu, const CompiledKernel& fast, const CompiledKernel& plain,
                              const SampleSizes& sizes) {
  const int64_t size = DTypeSize(sizes.dtype);
  const int64_t input_bytes = BufferBytes(sizes.input_elements * size);
  const int64_t output_bytes = BufferBytes(sizes.output_elements * size);
  // The outputs come first, and start as NaN.
  std::vector host(2 * output_bytes + sizes.inputs * input_bytes, std::byte{0xff});
  uint32_t noise = 1;
  for (int64_t at = 2 * output_bytes; at < std::ssize(host); at += size) {
    noise = noise * 1664525 + 1013904223;
    StoreSample(sizes.dtype, static_cast<float>((noise >> 16) % 5) - 2, &host[at]);
  }
  Workspace memory(gpu.driver(), std::ssize(host));
  ASSIGN_OR_RETURN(std::byte* const device, memory.Get(Lane::kCompute));
  Stream& stream = gpu.StreamOf(Lane::kCompute);
  const absl::Cleanup drain = [&] { stream.Wait().IgnoreError(); };
  std::vector<std::byte*> inputs(sizes.inputs);
  for (int i = 0; i < sizes.inputs; ++i) inputs[i] = device + 2 * output_bytes + i * input_bytes;
  RETURN_IF_ERROR(stream.Upload(host.data(), device, std::ssize(host)));
  RETURN_IF_ERROR(plain({.inputs = inputs, .output = device}));
  RETURN_IF_ERROR(fast({.inputs = inputs, .output = device + output_bytes}));
  RETURN_IF_ERROR(stream.Download(device, host.data(), 2 * output_bytes));
  RETURN_IF_ERROR(stream.Wait());
  for (int64_t i = 0; i < sizes.output_elements; ++i) {
    const float expected = LoadSample(sizes.dtype, &host[i * size]);
    const float found = LoadSample(sizes.dtype, &host[output_bytes + i * size]);
    if (std::abs(found - expected) <= (std::abs(expected) + 1) / 64) continue;
    return absl::InternalError(
        absl::StrCat("it gave ", found, " where the plain way gave ", expected));
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
