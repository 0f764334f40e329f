#include "server/worker/cuda/graph_recorder.h"

#include <absl/cleanup/cleanup.h>

#include "common/status_macros.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {

// Random numbers differ from one launch to the next, and the host takes part in the other copies.
bool GraphRecorder::CanRecord(const Kernel& kernel) const {
  const auto* copy = std::get_if<CopyKernel>(&kernel);
  return copy != nullptr ? copy->direction == CopyKernel::Direction::kWithin
                         : !std::holds_alternative<RandomUniformKernel>(kernel);
}

absl::StatusOr<Replay> GraphRecorder::Record(absl::FunctionRef<absl::Status()> launch) {
  ASSIGN_OR_RETURN(const bool allowed,
                   gpu_.fast_paths().Allows("CUDA graphs", [this] { return CheckOnSample(); }));
  if (!allowed) return absl::UnimplementedError("CUDA graphs are turned off");
  return Capture(launch);
}

absl::StatusOr<Replay> GraphRecorder::Capture(absl::FunctionRef<absl::Status()> launch) {
  const Driver& driver = gpu_.driver();
  FaultFlag& faults = gpu_.faults();
  CUstream stream = gpu_.StreamOf(Lane::kCompute).handle();
  // Clearing the flag must not become part of the graph.
  RETURN_IF_ERROR(faults.Arm(Lane::kCompute).status());
  const int64_t armings = faults.armings();
  // The other lanes go on allocating and waiting meanwhile.
  RETURN_IF_ERROR(
      GPUYARD_CALL(driver, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  absl::Status status = launch();
  CUgraph graph = nullptr;
  status.Update(GPUYARD_CALL(driver, cuStreamEndCapture, stream, &graph));
  const absl::Cleanup destroy = [&] {
    if (graph != nullptr) driver.cuGraphDestroy(graph);
  };
  RETURN_IF_ERROR(status);
  CUgraphExec made = nullptr;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuGraphInstantiateWithFlags, &made, graph, 0));
  const std::shared_ptr<CUgraphExec_st> executable(made, driver.cuGraphExecDestroy);
  return [&driver, &faults, stream, executable, can_fault = faults.armings() > armings] {
    if (can_fault) RETURN_IF_ERROR(faults.Arm(Lane::kCompute).status());
    return GPUYARD_CALL(driver, cuGraphLaunch, executable.get(), stream);
  };
}

absl::Status GraphRecorder::CheckOnSample() {
  constexpr int64_t kCount = 1000;
  constexpr DType kType = DType::kFloat32;
  ASSIGN_OR_RETURN(const CompiledKernel sum,
                   CompileMap(gpu_, {.shape = {kCount},
                                     .inputs = {{kType, 0, 0, {1}}, {kType, 1, 0, {1}}},
                                     .program = {{ElementOp::kAdd, kType, 0, 1}}}));
  Replay replay;
  const auto replayed = [&](const Launch& launch) -> absl::Status {
    ASSIGN_OR_RETURN(replay, Capture([&] { return sum(launch); }));
    return replay();
  };
  return CompareOnSamples(gpu_, replayed, sum, {kType, 2, kCount, kCount});
}

}  // namespace gpuyard::server
