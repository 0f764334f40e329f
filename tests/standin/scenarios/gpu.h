// What the scenarios share: a small CUDA program's helpers, which exit at the first error.
#pragma once

#include <cublas_v2.h>
#include <cuda.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

// A scenario is a correct program, into which `bug` plants one mistake.
using Scenarios = std::map<std::string, std::function<void(bool bug)>>;
Scenarios StreamScenarios();
Scenarios KernelScenarios();
Scenarios BlasScenarios();
Scenarios MachineScenarios();
Scenarios IpcScenarios();

// Prints the error's name and exits with 1.
void Check(CUresult result);
void Check(cublasStatus_t status);
// Prints "wrong result" and exits with 1.
void Expect(const std::vector<float>& actual, const std::vector<float>& expected);

std::string Compile(const std::string& source, int architecture = 90);

// A GPU's context and one stream. It frees what it made, so a scenario that ends well has no leak.
class Gpu {
 public:
  explicit Gpu(int ordinal = 0);
  Gpu(const Gpu&) = delete;
  ~Gpu();

  void MakeCurrent() const;
  CUstream NewStream();
  CUevent Record(CUstream on);
  CUdeviceptr Allocate(size_t floats);
  float* AllocatePinned(size_t floats);
  CUdeviceptr Upload(const std::vector<float>& values);
  std::vector<float> Download(CUdeviceptr address, size_t floats, CUstream on = nullptr) const;
  CUfunction Load(const std::string& cubin);  // The kernel called "run".

  struct Extent {
    unsigned x = 1, y = 1, z = 1;
  };

  template <typename... Parameters>
  void Launch(CUfunction kernel, Extent grid, Extent block, Parameters... parameters) const {
    void* values[] = {&parameters...};
    Check(cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                         /*sharedMemBytes=*/4096, stream, values, nullptr));
  }

  CUstream stream = nullptr;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::vector<std::function<CUresult()>> clean_up_;
};
