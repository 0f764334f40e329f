// What the planner knows about each kind of kernel: its kind of work, and how much of it there is.
#pragma once

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// Kinds of work whose speeds say little about one another.
enum class WorkKind : uint8_t {
  kProduct,
  kThinProduct,    // Such as a matrix times a vector.
  kSmallProducts,  // Perhaps a large batch of them.
  kConv,
  kDepthwiseConv,
  kPool,
  kMap,
  kStridedMap,  // Such as a transpose.
  kRowReduction,
  kColumnReduction,
  kShortReduction,
  kGather,
  kMove,
  kRandom,
  kRows,  // Such as a softmax.
  kAttention,
  kScan,
  kSort,
  kScatter,

  // The slow ops of a map.
  kDivision,
  kRemainder,
  kPower,
  kRoot,
  kExponential,
  kLogarithm,
  kSine,
  kTanh,
  kErf,

  kLaunch,
  // No task has these, but stages do.
  kUpload,
  kDownload,
  kDirectCopy,
  kComputeFault,  // The first touch of a page, on each lane.
  kUploadFault,
  kDownloadFault,
  kCount,
};

struct KernelWork {
  WorkKind kind = WorkKind::kMove;
  DType dtype = DType::kFloat32;  // What it computes in. Moving bytes counts as float32.
  double flops = 0;               // In the time of a product's operations.
  bool allow_tf32 = false;
  const MapKernel* map = nullptr;  // The program that it runs on each element, if it has one.
};

KernelWork WorkOf(const Kernel& kernel);

// What the op takes for one element.
double FlopsOf(ElementOp op);

}  // namespace gpuyard::server
