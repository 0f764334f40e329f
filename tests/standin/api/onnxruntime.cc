// For LD_PRELOAD: the real ONNX Runtime, with a CUDA provider that leaves all its work to the CPU.
#include <dlfcn.h>
#include <onnxruntime/core/session/onnxruntime_c_api.h>

#include <array>
#include <string>

#include "model/machine.h"

namespace {

const OrtApiBase& RealBase() {
  return *reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(RTLD_NEXT, "OrtGetApiBase"))();
}

const OrtApi& RealApi() { return *RealBase().GetApi(ORT_API_VERSION); }

bool uses_provider = false;

OrtApi WithCudaProvider() {
  OrtApi api = RealApi();
  api.GetAvailableProviders = [](char*** names, int* count) noexcept -> OrtStatus* {
    static std::string name = "CUDAExecutionProvider";
    static std::array list = {name.data()};
    *names = list.data();
    *count = 1;
    return nullptr;
  };
  const auto succeed = [](auto...) noexcept -> OrtStatus* { return nullptr; };
  api.ReleaseAvailableProviders = succeed;
  api.CreateCUDAProviderOptions = succeed;
  api.UpdateCUDAProviderOptions = succeed;
  api.ReleaseCUDAProviderOptions = [](OrtCUDAProviderOptionsV2*) {};
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](auto...) noexcept -> OrtStatus* {
    uses_provider = true;
    return nullptr;
  };
  api.Run = [](auto... arguments) noexcept -> OrtStatus* {
    const std::string error = standin::Setting("STANDIN_ONNX_ERROR");
    if (uses_provider && !error.empty()) return RealApi().CreateStatus(ORT_FAIL, error.c_str());
    return RealApi().Run(arguments...);
  };
  return api;
}

}  // namespace

const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApi api = WithCudaProvider();
  static const OrtApiBase base{[](uint32_t) noexcept { return &api; }, RealBase().GetVersionString};
  return &base;
}
