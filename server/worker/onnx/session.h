#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proto/onnx_file.h"
#include "server/protocol/model_messages.h"

namespace gpuyard::server {

// A model that ONNX Runtime has loaded. A process may have only one.
//
// Errors: RESOURCE_EXHAUSTED past its budget, UNAVAILABLE if the device refused memory within the
// budget, ABORTED if the card has failed, and otherwise INVALID_ARGUMENT.
class OnnxSession {
 public:
  // Strings are given as uint8, with a further axis for their padded bytes.
  struct Output {
    TensorType type;
    std::string_view bytes;
  };

  // Why ONNX Runtime cannot use a card; empty if it can.
  static std::string CudaObstacle();

  static absl::StatusOr<std::unique_ptr<OnnxSession>> Load(const LoadModel& settings,
                                                           std::string_view model,
                                                           const OnnxDataFiles& files);

  virtual ~OnnxSession() = default;

  // On a card: the ops, other than shape arithmetic, that ONNX Runtime has left to the CPU.
  virtual std::vector<std::string> CpuOps() const = 0;

  // A tensor is on the card if its place in `call` is. The outputs last until the next call, or
  // DropOutputs.
  virtual absl::StatusOr<std::vector<Output>> Run(const CallModel& call,
                                                  std::span<const std::string_view> inputs) = 0;
  virtual void DropOutputs() = 0;
};

}  // namespace gpuyard::server
