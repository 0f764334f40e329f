#include "server/worker/cuda/kernel_compiler.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include <fstream>
#include <optional>
#include <sstream>

#include "common/replace_file.h"
#include "common/status_macros.h"
#include "server/base/digest.h"

namespace gpuyard::server {
namespace {

// A file is its cubin's digest and then the cubin, since the driver would read past a short one.
std::optional<std::string> ReadCubin(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string digest;
  std::ostringstream cubin;
  if (!std::getline(stream, digest) || !(cubin << stream.rdbuf())) return std::nullopt;
  if (Digest(cubin.view()) != digest) return std::nullopt;
  return std::move(cubin).str();
}

void KeepFile(const std::filesystem::path& file, FilePieces pieces) {
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  ReplaceFile(file, pieces).IgnoreError();
}

}  // namespace

KernelCompiler::KernelCompiler(const Driver& driver, const Toolkit& toolkit, std::string_view model,
                               std::filesystem::path cache_folder)
    : driver_(driver), nvrtc_(toolkit.nvrtc), cache_folder_(std::move(cache_folder)) {
  // Without fused multiply-adds, results match the CPU's bit for bit.
  options_ = {absl::StrCat("--gpu-architecture=sm_", toolkit.target_architecture), "--fmad=false"};
  if (std::pair(nvrtc_.major, nvrtc_.minor) >= std::pair(12, 9)) {
    // NVRTC's own cache calls into the driver, and its built-in headers have much that we never
    // use.
    options_.insert(options_.end(), {"--no-cache", "--minimal"});
  }
  identity_ = absl::StrCat(model, nvrtc_.major, ".", nvrtc_.minor, absl::StrJoin(options_, " "));
}

KernelCompiler::~KernelCompiler() {
  for (const auto& [source, loaded] : loaded_) driver_.cuModuleUnload(loaded.module);
}

absl::StatusOr<CUfunction> KernelCompiler::Load(const std::string& source) {
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(source); found != loaded_.end()) {
    return found->second.function;
  }
  const std::filesystem::path file = cache_folder_ / Digest(identity_ + source);
  std::optional<std::string> cubin = cache_folder_.empty() ? std::nullopt : ReadCubin(file);
  if (!cubin.has_value()) {
    // It is for whoever has to find out why a kernel failed, so it comes first.
    if (!cache_folder_.empty()) KeepFile(absl::StrCat(file.string(), ".cu"), {source});
    ASSIGN_OR_RETURN(cubin, CompileCubin(source, absl::StrCat(file.filename().string(), ".cu")));
    if (!cache_folder_.empty()) KeepFile(file, {Digest(*cubin), "\n", *cubin});
  }
  ASSIGN_OR_RETURN(const Loaded loaded, LoadCubin(*cubin));
  loaded_.emplace(source, loaded);
  return loaded.function;
}

absl::StatusOr<std::string> KernelCompiler::CompileCubin(const std::string& source,
                                                         const std::string& name) const {
  nvrtcProgram program = nullptr;
  RETURN_IF_ERROR(GPUYARD_CALL(nvrtc_, nvrtcCreateProgram, &program, source.c_str(), name.c_str(),
                               0, nullptr, nullptr));
  const absl::Cleanup destroy = [&] { nvrtc_.nvrtcDestroyProgram(&program); };
  std::vector<const char*> options;
  options.reserve(options_.size());
  for (const std::string& option : options_) options.push_back(option.c_str());
  const absl::Status compiled = GPUYARD_CALL(nvrtc_, nvrtcCompileProgram, program,
                                             static_cast<int>(options.size()), options.data());
  size_t size = 0;
  if (!compiled.ok()) {
    RETURN_IF_ERROR(GPUYARD_CALL(nvrtc_, nvrtcGetProgramLogSize, program, &size));
    std::string log(size, '\0');
    RETURN_IF_ERROR(GPUYARD_CALL(nvrtc_, nvrtcGetProgramLog, program, log.data()));
    return absl::InternalError(absl::StrCat(compiled.message(), ": ", log.c_str()));
  }
  RETURN_IF_ERROR(GPUYARD_CALL(nvrtc_, nvrtcGetCUBINSize, program, &size));
  std::string cubin(size, '\0');
  RETURN_IF_ERROR(GPUYARD_CALL(nvrtc_, nvrtcGetCUBIN, program, cubin.data()));
  return cubin;
}

absl::StatusOr<KernelCompiler::Loaded> KernelCompiler::LoadCubin(const std::string& cubin) const {
  Loaded loaded{};
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuModuleLoadData, &loaded.module, cubin.data()));
  absl::Status found =
      GPUYARD_CALL(driver_, cuModuleGetFunction, &loaded.function, loaded.module, "run");
  if (found.ok()) return loaded;
  driver_.cuModuleUnload(loaded.module);
  return found;
}

}  // namespace gpuyard::server
