#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/worker/cuda/libraries.h"

namespace gpuyard::server {

// Turns source into loaded functions. It asks NVRTC for cubins, which unlike PTX also load on a
// driver older than the toolkit, and keeps them on disk for later workers. Thread-safe.
class KernelCompiler {
 public:
  // An empty or unwritable folder only means that nothing is kept. `model` is the GPU's name.
  KernelCompiler(const Driver& driver, const Toolkit& toolkit, std::string_view model,
                 std::filesystem::path cache_folder);
  ~KernelCompiler();

  // The source's function `run`, valid for the compiler's life.
  absl::StatusOr<CUfunction> Load(const std::string& source);

 private:
  struct Loaded {
    CUmodule module;
    CUfunction function;
  };

  absl::StatusOr<std::string> CompileCubin(const std::string& source,
                                           const std::string& name) const;
  absl::StatusOr<Loaded> LoadCubin(const std::string& cubin) const;

  const Driver& driver_;
  const Nvrtc& nvrtc_;
  const std::filesystem::path cache_folder_;
  std::vector<std::string> options_;
  std::string identity_;  // All that decides a cubin, besides its source.
  std::mutex mutex_;
  std::unordered_map<std::string, Loaded> loaded_;
};

}  // namespace gpuyard::server
