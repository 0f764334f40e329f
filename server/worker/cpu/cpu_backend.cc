#include "server/worker/cpu/cpu_backend.h"

#include <absl/strings/str_cat.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "common/text.h"
#include "server/worker/cpu/kernels.h"

namespace gpuyard::server {
namespace {

CompiledKernel CompileForCpu(const CopyKernel& kernel) {
  return [bytes = kernel.bytes](const Launch& launch) {
    std::memcpy(launch.output, launch.inputs[0], bytes);
    return absl::OkStatus();
  };
}

CompiledKernel CompileForCpu(const DiscardKernel& kernel) {
  return [bytes = kernel.bytes](const Launch& launch) {
    // Only whole pages inside the buffer, of any size that Linux uses.
    constexpr int64_t kPage = int64_t{2} << 20;
    const auto start = reinterpret_cast<int64_t>(launch.output);
    const int64_t first = RoundUp(start, kPage);
    const int64_t length = (start + bytes) / kPage * kPage - first;
    if (length > 0) madvise(launch.output + (first - start), length, MADV_DONTNEED);
    return absl::OkStatus();
  };
}

class CpuBackend final : public Backend {
 public:
  absl::Status AttachThread() override { return absl::OkStatus(); }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
      return absl::ResourceExhaustedError(absl::StrCat("the system refused ", BytesText(bytes)));
    }
    madvise(data, bytes, MADV_HUGEPAGE);
    return static_cast<std::byte*>(data);
  }

  void Free(std::byte* memory, int64_t bytes) override { munmap(memory, bytes); }

  ForeignMemory* foreign_memory() override { return nullptr; }

  absl::StatusOr<CompiledKernel> Compile(const Kernel& kernel) override {
    const auto compile = [this](const auto& known) {
      if constexpr (requires { CompileForCpu(known, faults_); }) {
        return CompileForCpu(known, faults_);
      } else {
        return CompileForCpu(known);
      }
    };
    return std::visit(compile, kernel);
  }

  absl::Status Wait(Lane /*lane*/) override { return absl::OkStatus(); }

  std::optional<DataFault> TakeDataFault() override { return faults_.Take(); }

 private:
  FaultLog faults_;
};

}  // namespace

std::unique_ptr<Backend> CreateCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace gpuyard::server
