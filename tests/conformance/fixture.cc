#include "tests/conformance/fixture.h"

#include <hwy/targets.h>

#include <algorithm>

#include "server/worker/cpu/cpu_backend.h"
#include "server/worker/cpu/vector_math.h"
#include "server/worker/cuda/cuda_backend.h"

namespace gpuyard::server {
namespace {

// An odd multiple, so that no kernel can count on more alignment than it is promised.
constexpr int64_t kGuardBytes = 3 * kBufferAlignment;
constexpr std::byte kGuard{0xA5};

// GPUYARD_TEST_VECTORS may name an older x86 instruction set than the processor's best.
void LimitVectorInstructions() {
  const char* name = std::getenv("GPUYARD_TEST_VECTORS");
  if (name == nullptr) return;
  // Better targets have lower bits.
  hwy::DisableTargets((std::string_view(name) == "AVX2" ? HWY_AVX2 : HWY_SSE2) - 1);
  if (VectorInstructions() != name) GTEST_SKIP() << "this processor has no " << name;
}

}  // namespace

void Conformance::SetUp() {
  if (GetParam() == "cpu") {
    LimitVectorInstructions();
    backend_ = CreateCpuBackend();
    return;
  }
  // Tests leave a developer's GPU alone unless they are told to use it.
  if (std::getenv("GPUYARD_TEST_CUDA") == nullptr) GTEST_SKIP() << "GPUYARD_TEST_CUDA is not set";
  // The GPU check names a folder, to collect the source of a failing test's kernels.
  const char* kernels = std::getenv("GPUYARD_TEST_KERNEL_DIR");
  backend_ = Must(CreateCudaBackend(kernels != nullptr ? kernels : ""));
}

void Conformance::TearDown() {
  if (backend_ == nullptr) return;
  Wait();
  EXPECT_FALSE(backend_->TakeDataFault().has_value());
  FreeAllBut(0);
}

void Conformance::FreeAllBut(size_t count) {
  for (; allocations_.size() > count; allocations_.pop_back()) {
    backend_->Free(allocations_.back().first, allocations_.back().second);
  }
}

void Conformance::Queue(const Kernel& kernel, const std::vector<std::byte*>& inputs,
                        std::byte* output, Launch launch) {
  launch.inputs = inputs;
  launch.output = output;
  const absl::Status status = Must(backend_->Compile(kernel))(launch);
  ASSERT_TRUE(status.ok()) << status;
}

void Conformance::Wait(Lane lane) {
  const absl::Status status = backend_->Wait(lane);
  ASSERT_TRUE(status.ok()) << status;
}

std::byte* Conformance::Allocate(int64_t bytes) {
  return allocations_.emplace_back(Must(backend_->Allocate(bytes)), bytes).first;
}

std::byte* Conformance::Upload(const Bytes& contents, Lane lane) {
  Bytes guarded(contents.size() + 2 * kGuardBytes, kGuard);
  std::ranges::copy(contents, guarded.begin() + kGuardBytes);
  std::byte* memory = Allocate(std::ssize(guarded));
  Queue(CopyKernel{CopyKernel::Direction::kUpload, std::ssize(guarded)}, {guarded.data()}, memory,
        {lane});
  return memory + kGuardBytes;
}

Bytes Conformance::Download(std::byte* buffer, int64_t bytes, Lane lane) {
  Bytes guarded(bytes + 2 * kGuardBytes);
  Queue(CopyKernel{CopyKernel::Direction::kDownload, std::ssize(guarded)}, {buffer - kGuardBytes},
        guarded.data(), {lane});
  Wait(lane);
  EXPECT_EQ(std::count(guarded.begin(), guarded.begin() + kGuardBytes, kGuard), kGuardBytes);
  EXPECT_EQ(std::count(guarded.end() - kGuardBytes, guarded.end(), kGuard), kGuardBytes);
  return {guarded.begin() + kGuardBytes, guarded.end() - kGuardBytes};
}

Array Conformance::Run(const Kernel& kernel, const std::vector<Array>& inputs, DType dtype,
                       int64_t count, const Launch& launch) {
  const size_t earlier = allocations_.size();
  std::vector<std::byte*> buffers;
  buffers.reserve(inputs.size());
  for (const Array& input : inputs) buffers.push_back(Upload(input.bytes));
  // All ones is a NaN, which shows a kernel that reads its output or leaves part of it.
  const int64_t bytes = count * DTypeSize(dtype);
  std::byte* output = Upload(Bytes(bytes, std::byte{0xFF}));
  Queue(kernel, buffers, output, launch);
  Array result(Download(output, bytes), dtype);
  FreeAllBut(earlier);
  return result;
}

Array Conformance::Run(const MapCase& map) {
  const int64_t length = map.kernel.reduction.value_or(Reduction{}).length;
  return Run(map.kernel, map.buffers, map.kernel.OutputDType(),
             ElementCount(map.kernel.shape) / length);
}

INSTANTIATE_TEST_SUITE_P(Backends, Conformance, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace gpuyard::server
