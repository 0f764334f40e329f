// For LD_PRELOAD: the real ONNX Runtime, with a CUDA provider that leaves all its work to the CPU.
// Tensors on the card are copied to and from it through the stand-in's driver, which checks them.
#include <cuda.h>
#include <dlfcn.h>
#include <onnxruntime/core/session/onnxruntime_c_api.h>

#include <array>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/driver.h"
#include "model/machine.h"

namespace {

const OrtApiBase& RealBase() {
  return *reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(RTLD_NEXT, "OrtGetApiBase"))();
}

const OrtApi& RealApi() { return *RealBase().GetApi(ORT_API_VERSION); }

bool uses_provider = false;
bool uses_tf32 = false;
std::map<const OrtValue*, std::vector<uint32_t>> copied_inputs;
std::vector<bool> bound_to_card;  // For each output of the last binding.
std::map<const OrtValue*, CUdeviceptr> card_outputs;

void Succeed(CUresult result) {
  if (result != CUDA_SUCCESS) standin::Die("the CUDA provider's copy failed");
}

bool IsCard(const OrtMemoryInfo* memory) {
  const char* name = nullptr;
  return RealApi().MemoryInfoGetName(memory, &name) == nullptr && std::string_view(name) == "Cuda";
}

const OrtMemoryInfo* Host() {
  static OrtMemoryInfo* memory = nullptr;
  if (memory == nullptr) {
    std::ignore = RealApi().CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory);
  }
  return memory;
}

// Another process's memory can be read only by a copy on the device.
void ReadCard(const void* data, size_t size, void* host) {
  CUdeviceptr own = 0;
  Succeed(cuMemAlloc(&own, size));
  Succeed(cuMemcpyDtoDAsync(own, reinterpret_cast<CUdeviceptr>(data), size, nullptr));
  Succeed(cuMemcpyDtoHAsync(host, own, size, nullptr));
  Succeed(cuMemFree(own));
}

OrtStatus* CreateInput(const OrtMemoryInfo* memory, void* data, size_t size, const int64_t* shape,
                       size_t rank, ONNXTensorElementDataType type, OrtValue** value) noexcept {
  const bool rounds = uses_tf32 && type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  if (!IsCard(memory) && !rounds) {
    return RealApi().CreateTensorWithDataAsOrtValue(memory, data, size, shape, rank, type, value);
  }
  std::vector<uint32_t> copy(size / sizeof(uint32_t) + 1);
  IsCard(memory) ? ReadCard(data, size, copy.data()) : void(std::memcpy(copy.data(), data, size));
  for (uint32_t& word : copy) word &= rounds ? 0xffffe000 : ~0U;
  OrtStatus* const status =
      RealApi().CreateTensorWithDataAsOrtValue(Host(), copy.data(), size, shape, rank, type, value);
  if (status == nullptr) copied_inputs[*value] = std::move(copy);
  return status;
}

OrtStatus* TakeOutputs(const OrtIoBinding* binding, OrtAllocator* allocator, OrtValue*** values,
                       size_t* count) noexcept {
  OrtStatus* const status = RealApi().GetBoundOutputValues(binding, allocator, values, count);
  for (size_t i = 0; status == nullptr && i < *count; ++i) {
    const OrtValue* value = (*values)[i];
    const void* data = nullptr;
    size_t size = 0;
    if (!bound_to_card[i] || RealApi().GetTensorData(value, &data) != nullptr ||
        RealApi().GetTensorSizeInBytes(value, &size) != nullptr || size == 0) {
      continue;
    }
    Succeed(cuMemAlloc(&card_outputs[value], size));
    Succeed(cuMemcpyHtoDAsync(card_outputs[value], data, size, nullptr));
    Succeed(cuStreamSynchronize(nullptr));
  }
  return status;
}

void AddCardTensors(OrtApi& api) {
  api.CreateTensorWithDataAsOrtValue = CreateInput;
  api.CreateIoBinding = [](auto... arguments) noexcept {
    bound_to_card.clear();
    return RealApi().CreateIoBinding(arguments...);
  };
  api.BindOutputToDevice = [](OrtIoBinding* binding, const char* name,
                              const OrtMemoryInfo* memory) noexcept {
    bound_to_card.push_back(IsCard(memory));
    return RealApi().BindOutputToDevice(binding, name, Host());
  };
  api.GetBoundOutputValues = TakeOutputs;
  api.GetTensorData = [](const OrtValue* value, const void** data) noexcept -> OrtStatus* {
    if (!card_outputs.contains(value)) return RealApi().GetTensorData(value, data);
    *data = reinterpret_cast<const void*>(card_outputs[value]);
    return nullptr;
  };
  api.ReleaseValue = [](OrtValue* value) {
    if (const auto output = card_outputs.extract(value)) Succeed(cuMemFree(output.mapped()));
    copied_inputs.erase(value);
    RealApi().ReleaseValue(value);
  };
}

OrtStatus* PlantedError() {
  const std::string error = standin::Setting("STANDIN_ONNX_ERROR");
  return uses_provider && !error.empty() ? RealApi().CreateStatus(ORT_FAIL, error.c_str())
                                         : nullptr;
}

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
  api.UpdateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2*, const char* const* keys,
                                     const char* const* values,
                                     size_t count) noexcept -> OrtStatus* {
    uses_tf32 = true;  // As the real provider does unless it is told not to.
    for (size_t i = 0; i < count; ++i) {
      if (std::string_view(keys[i]) == "use_tf32") uses_tf32 = std::string_view(values[i]) == "1";
    }
    return nullptr;
  };
  api.ReleaseCUDAProviderOptions = [](OrtCUDAProviderOptionsV2*) {};
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](auto...) noexcept -> OrtStatus* {
    uses_provider = true;
    return nullptr;
  };
  api.Run = [](auto... arguments) noexcept -> OrtStatus* {
    OrtStatus* const error = PlantedError();
    return error != nullptr ? error : RealApi().Run(arguments...);
  };
  api.RunWithBinding = [](auto... arguments) noexcept -> OrtStatus* {
    OrtStatus* const error = PlantedError();
    return error != nullptr ? error : RealApi().RunWithBinding(arguments...);
  };
  AddCardTensors(api);
  return api;
}

}  // namespace

const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApi api = WithCudaProvider();
  static const OrtApiBase base{[](uint32_t) noexcept { return &api; }, RealBase().GetVersionString};
  return &base;
}
