#include "scenarios/gpu.h"

#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>

namespace {

[[noreturn]] void Fail(const std::string& message) {
  std::puts(message.c_str());
  std::fflush(stdout);
  std::_Exit(1);
}

}  // namespace

void Check(CUresult result) {
  const char* name = "an unknown error";
  cuGetErrorName(result, &name);
  if (result != CUDA_SUCCESS) Fail(name);
}

void Check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) Fail(cublasGetStatusString(status));
}

void Expect(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual == expected) return;
  std::string message = "wrong result:";
  for (const float value : actual) message += " " + std::to_string(value);
  Fail(message);
}

std::string Compile(const std::string& source, int architecture) {
  const std::string target = "--gpu-architecture=sm_" + std::to_string(architecture);
  const char* options[] = {target.c_str(), "--fmad=false"};
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "scenario.cu", 0, nullptr, nullptr);
  size_t size = 0;
  if (nvrtcCompileProgram(program, 2, options) != NVRTC_SUCCESS) {
    nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    Fail(log);
  }
  nvrtcGetCUBINSize(program, &size);
  std::string cubin(size, '\0');
  nvrtcGetCUBIN(program, cubin.data());
  nvrtcDestroyProgram(&program);
  return cubin;
}

Gpu::Gpu(int ordinal) {
  Check(cuInit(0));
  Check(cuDeviceGet(&device_, ordinal));
  Check(cuDevicePrimaryCtxRetain(&context_, device_));
  MakeCurrent();
  stream = NewStream();
}

Gpu::~Gpu() {
  MakeCurrent();
  Check(cuCtxSynchronize());
  for (const auto& step : clean_up_) Check(step());
  Check(cuDevicePrimaryCtxRelease(device_));
}

void Gpu::MakeCurrent() const { Check(cuCtxSetCurrent(context_)); }

CUstream Gpu::NewStream() {
  CUstream made = nullptr;
  Check(cuStreamCreate(&made, CU_STREAM_NON_BLOCKING));
  clean_up_.emplace_back([made] { return cuStreamDestroy(made); });
  return made;
}

CUevent Gpu::Record(CUstream on) {
  CUevent event = nullptr;
  Check(cuEventCreate(&event, CU_EVENT_DEFAULT));
  clean_up_.emplace_back([event] { return cuEventDestroy(event); });
  Check(cuEventRecord(event, on));
  return event;
}

CUdeviceptr Gpu::Allocate(size_t floats) {
  CUdeviceptr address = 0;
  Check(cuMemAlloc(&address, floats * sizeof(float)));
  clean_up_.emplace_back([address] { return cuMemFree(address); });
  return address;
}

float* Gpu::AllocatePinned(size_t floats) {
  void* pointer = nullptr;
  Check(cuMemHostAlloc(&pointer, floats * sizeof(float), 0));
  clean_up_.emplace_back([pointer] { return cuMemFreeHost(pointer); });
  return static_cast<float*>(pointer);
}

CUdeviceptr Gpu::Upload(const std::vector<float>& values) {
  const CUdeviceptr address = Allocate(values.size());
  Check(cuMemcpyHtoDAsync(address, values.data(), values.size() * sizeof(float), stream));
  return address;
}

std::vector<float> Gpu::Download(CUdeviceptr address, size_t floats, CUstream on) const {
  std::vector<float> values(floats);
  Check(cuMemcpyDtoHAsync(values.data(), address, floats * sizeof(float), on ? on : stream));
  return values;
}

CUfunction Gpu::Load(const std::string& cubin) {
  CUmodule module = nullptr;
  Check(cuModuleLoadData(&module, cubin.data()));
  clean_up_.emplace_back([module] { return cuModuleUnload(module); });
  CUfunction kernel = nullptr;
  Check(cuModuleGetFunction(&kernel, module, "run"));
  return kernel;
}
