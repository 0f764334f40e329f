// The ways to run a convolution. conv.cc chooses among them.
#pragma once

#include "server/worker/cuda/cudnn.h"
#include "server/worker/cuda/epilogue.h"

namespace gpuyard::server {

struct ConvCounts {
  explicit ConvCounts(const ConvKernel& kernel)
      : channels(kernel.in_channels / kernel.groups),
        filters(kernel.out_channels / kernel.groups),
        taps(Volume(kernel.window, &WindowAxis::taps)),
        depth(channels * taps),
        rows(kernel.batch * Volume(kernel.window, &WindowAxis::output)),
        largest(std::max(
            {rows * kernel.out_channels, kernel.out_channels * depth,
             kernel.batch * kernel.in_channels * Volume(kernel.window, &WindowAxis::input)})) {}

  int64_t channels;  // Of a group, like `filters`.
  int64_t filters;
  int64_t taps;
  int64_t depth;
  int64_t rows;     // The positions of all the images.
  int64_t largest;  // Of the tensors.
};

// One generated kernel, for any convolution. It is quick only if its groups are small.
absl::StatusOr<CompiledKernel> CompileDirectConv(Gpu& gpu, const ConvKernel& kernel);

// Null if cuDNN cannot run it.
LibraryKernel MakeCudnnConv(Gpu& gpu, Cudnn& cudnn, const ConvKernel& kernel);

}  // namespace gpuyard::server
