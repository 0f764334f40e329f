#pragma once

#include <optional>

#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {

// The compute lane's cuDNN handle. The library is optional and slow to load, so it starts only when
// a convolution could use it.
class Cudnn {
 public:
  Cudnn(Gpu& gpu, const Toolkit& toolkit) : gpu_(gpu), cuda_major_(toolkit.nvrtc.major) {}
  Cudnn(const Cudnn&) = delete;
  ~Cudnn();

  // Whether it is installed and has started. The rest needs that.
  bool Start();

  const CudnnLibrary& library() const { return library_; }
  cudnn::Object handle() const { return handle_; }
  size_t version() const { return library_.cudnnGetVersion(); }

 private:
  Gpu& gpu_;
  const int cuda_major_;
  std::optional<bool> started_;
  CudnnLibrary library_;
  cudnn::Object handle_ = nullptr;
};

}  // namespace gpuyard::server
