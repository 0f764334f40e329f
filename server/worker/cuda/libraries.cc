#include "server/worker/cuda/libraries.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/worker/cuda/library_search.h"

namespace gpuyard::server {
namespace {

// After these, all CUDA work in the process fails: illegal addresses and instructions, failed
// launches and assertions, time-outs, uncorrectable ECC and NVLink errors and the like.
constexpr std::array kFatalResults = {214, 220, 226, 700, 702, 710, 714, 715,
                                      716, 717, 718, 719, 721, 810, 911, 999};

// `gpuyard doctor` chooses its advice by the reason.
absl::Status Unusable(std::string_view reason, std::string_view message) {
  return MakeError(absl::StatusCode::kFailedPrecondition, reason, message);
}

std::string_view InitFailureReason(CUresult result) {
  if (result == CUDA_ERROR_NO_DEVICE) return "NO_GPU";
  if (result == CUDA_ERROR_STUB_LIBRARY) return "DRIVER_MISSING";
  const bool mismatch = result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ||
                        result == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE;
  return mismatch ? "DRIVER_MISMATCH" : "DRIVER_FAILED";
}

class Library {
 public:
  static absl::StatusOr<Library> Open(const std::string& path) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) return absl::FailedPreconditionError(dlerror());
    return Library(handle, path);
  }

  template <typename Function>
  absl::Status Find(const char* name, Function& function) const {
    function = reinterpret_cast<Function>(dlsym(handle_, name));
    if (function != nullptr) return absl::OkStatus();
    return Unusable("DRIVER_TOO_OLD", absl::StrCat(path_, " is too old to have ", name));
  }

 private:
  Library(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}

  void* handle_;
  std::string path_;
};

// Two steps, so that the symbol is the versioned name that the header chose.
#define GPUYARD_SYMBOL(name) #name
#define GPUYARD_FIND(name) RETURN_IF_ERROR(library.Find(GPUYARD_SYMBOL(name), table.name));

// The error is the first candidate's.
absl::StatusOr<Library> OpenToolkitLibrary(const std::string& file) {
  absl::Status failure;
  for (const std::string& path : LibraryCandidates(file)) {
    absl::StatusOr<Library> library = Library::Open(path);
    if (library.ok()) return library;
    failure.Update(library.status());
  }
  return failure;
}

absl::StatusOr<Cublas> LoadCublas(int major) {
  ASSIGN_OR_RETURN(const Library library, OpenToolkitLibrary(absl::StrCat("libcublas.so.", major)));
  Cublas table;
  GPUYARD_CUBLAS_FUNCTIONS(GPUYARD_FIND)
  return table;
}

absl::StatusOr<Nvrtc> LoadNvrtc(int major) {
  ASSIGN_OR_RETURN(const Library library, OpenToolkitLibrary(absl::StrCat("libnvrtc.so.", major)));
  Nvrtc table;
  GPUYARD_NVRTC_FUNCTIONS(GPUYARD_FIND)
  RETURN_IF_ERROR(GPUYARD_CALL(table, nvrtcVersion, &table.major, &table.minor));
  // NVRTC opens this by its bare name, which fails outside the loader's path unless it is loaded.
  OpenToolkitLibrary(absl::StrCat("libnvrtc-builtins.so.", table.major, ".", table.minor))
      .IgnoreError();
  return table;
}

// A cubin also runs on later minor versions of its architecture.
absl::StatusOr<int> ChooseTarget(const Nvrtc& nvrtc, int architecture) {
  int count = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(nvrtc, nvrtcGetNumSupportedArchs, &count));
  std::vector<int> supported(count);
  RETURN_IF_ERROR(GPUYARD_CALL(nvrtc, nvrtcGetSupportedArchs, supported.data()));
  int best = 0;
  for (const int target : supported) {
    if (target / 10 == architecture / 10 && target <= architecture) best = std::max(best, target);
  }
  if (best != 0) return best;
  const bool too_old = !supported.empty() && architecture < std::ranges::max(supported);
  return Unusable(too_old ? "GPU_TOO_OLD" : "GPU_TOO_NEW",
                  absl::StrFormat("NVRTC %d.%d cannot compile for compute capability %d.%d",
                                  nvrtc.major, nvrtc.minor, architecture / 10, architecture % 10));
}

absl::StatusOr<Toolkit> LoadToolkitVersion(int major, int architecture) {
  Toolkit toolkit;
  ASSIGN_OR_RETURN(toolkit.nvrtc, LoadNvrtc(major));
  ASSIGN_OR_RETURN(toolkit.target_architecture, ChooseTarget(toolkit.nvrtc, architecture));
  ASSIGN_OR_RETURN(toolkit.cublas, LoadCublas(major));
  return toolkit;
}

}  // namespace

absl::Status Driver::Check(CUresult result, std::string_view call) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  absl::StatusCode code = absl::StatusCode::kInternal;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) code = absl::StatusCode::kResourceExhausted;
  if (std::ranges::count(kFatalResults, result) > 0) code = absl::StatusCode::kAborted;
  return {code, absl::StrFormat("%s gave %s (%d): %s", call, name != nullptr ? name : "an error",
                                result, text != nullptr ? text : "no description")};
}

absl::StatusOr<int> Driver::Attribute(CUdevice device, CUdevice_attribute attribute) const {
  int value = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(*this, cuDeviceGetAttribute, &value, attribute, device));
  return value;
}

absl::StatusOr<int> Driver::Architecture(CUdevice device) const {
  ASSIGN_OR_RETURN(const int major,
                   Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  ASSIGN_OR_RETURN(const int minor,
                   Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  return 10 * major + minor;
}

absl::Status Cublas::Check(cublasStatus_t result, std::string_view call) const {
  if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {result == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: ", cublasGetStatusString(result))};
}

absl::Status Nvrtc::Check(nvrtcResult result, std::string_view call) const {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(call, " failed: ", nvrtcGetErrorString(result)));
}

absl::Status CudnnLibrary::Check(cudnn::Status result, std::string_view call) const {
  if (result == cudnn::kSuccess) return absl::OkStatus();
  // A fused kernel that needs more workspace than cuDNN said beforehand gives a bad parameter.
  const bool refused = result >= cudnn::kBadParameter && result < cudnn::kInternalError;
  return {refused ? absl::StatusCode::kUnimplemented : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: ", cudnnGetErrorString(result))};
}

absl::StatusOr<CudnnLibrary> LoadCudnn(int cuda_major) {
  ASSIGN_OR_RETURN(const Library library, OpenToolkitLibrary("libcudnn.so.9"));
  CudnnLibrary table;
  GPUYARD_CUDNN_FUNCTIONS(GPUYARD_FIND)
  if (std::cmp_equal(table.cudnnGetCudartVersion() / 1000, cuda_major)) return table;
  return absl::FailedPreconditionError("cuDNN was built for another version of CUDA");
}

absl::StatusOr<Driver> LoadDriver() {
  const absl::StatusOr<Library> opened = Library::Open("libcuda.so.1");
  if (!opened.ok()) {
    return Unusable("DRIVER_MISSING", absl::StrCat("the NVIDIA driver could not be loaded (",
                                                   opened.status().message(), ")"));
  }
  const Library& library = *opened;
  Driver table;
  GPUYARD_DRIVER_FUNCTIONS(GPUYARD_FIND)
  if (const CUresult result = table.cuInit(0); result != CUDA_SUCCESS) {
    return Unusable(InitFailureReason(result),
                    absl::StrCat("the NVIDIA driver did not start (",
                                 table.Check(result, "cuInit").message(), ")"));
  }
  RETURN_IF_ERROR(GPUYARD_CALL(table, cuDriverGetVersion, &table.version));
  return table;
}

absl::StatusOr<Toolkit> LoadToolkit(const Driver& driver, int architecture) {
  std::vector<std::string> failures;
  std::string reason = "LIBRARY_MISSING";
  for (const int major : {13, 12}) {
    if (major > driver.version / 1000) continue;
    absl::StatusOr<Toolkit> toolkit = LoadToolkitVersion(major, architecture);
    if (toolkit.ok()) return toolkit;
    failures.emplace_back(toolkit.status().message());
    if (const std::string it = ErrorReason(toolkit.status()); it.starts_with("GPU_")) reason = it;
  }
  if (failures.empty()) {
    return Unusable(
        "DRIVER_TOO_OLD",
        absl::StrFormat(
            "the NVIDIA driver runs only CUDA %d.%d; install driver 525 or later for CUDA 12",
            driver.version / 1000, driver.version % 1000 / 10));
  }
  return Unusable(
      reason,
      absl::StrCat(
          "no usable cuBLAS and NVRTC (", absl::StrJoin(failures, "; "),
          "); install CUDA 12 or 13, or set GPUYARD_CUDA_LIBRARY_DIR to the folder that has them"));
}

}  // namespace gpuyard::server
