// gpuyard-worker: runs one device's stages for gpuyard-server, or finds or watches the GPUs.

#include <absl/strings/numbers.h>
#include <omp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "gpuyard/errors.h"
#include "server/base/openmp_file.h"
#include "server/protocol/wire.h"
#include "server/worker/cpu/cpu_backend.h"
#include "server/worker/cpu/vector_math.h"
#include "server/worker/cuda/cuda_backend.h"
#include "server/worker/cuda/probe.h"
#include "server/worker/lane_runner.h"
#include "server/worker/monitor/card_list.h"
#include "server/worker/monitor/monitor.h"

namespace gpuyard::server {
namespace {

constexpr const char* kUsage = R"(gpuyard-server starts this program, in one of these forms:
  gpuyard-worker --probe              Print the GPUs and vector instructions as JSON
  gpuyard-worker --list-gpus          Print the GPUs' UUIDs, in CUDA's order
  gpuyard-worker --monitor UUID...    Read these GPUs through NVML
  gpuyard-worker --cpu LANES          Serve a CPU device or an emulated GPU
  gpuyard-worker --cuda CACHE_FOLDER  Serve the one visible GPU
)";

[[noreturn]] void Probe() {
  ProbeReport report{.vector_instructions = VectorInstructions()};
  const absl::StatusOr<std::vector<ProbedGpu>> gpus = ProbeGpus();
  if (gpus.ok()) {
    report.gpus = *gpus;
  } else {
    report.cuda_error = gpus.status().message();
    report.cuda_error_reason = ErrorReason(gpus.status());
  }
  // CUDA finds no device where every card has MIG on and no instance.
  if (gpus.ok() || report.cuda_error_reason == "NO_GPU") report.cards = ListCardsByNvml();
  std::puts(EncodeProbeReport(report).c_str());
  std::fflush(stdout);
  std::_Exit(0);
}

[[noreturn]] void PrintGpuUuids() {
  const absl::StatusOr<std::vector<std::string>> uuids = ListGpuUuids();
  if (!uuids.ok()) std::_Exit(1);
  for (const std::string& uuid : *uuids) std::puts(uuid.c_str());
  std::fflush(stdout);
  std::_Exit(0);
}

int Serve(const absl::StatusOr<std::unique_ptr<Backend>>& backend, int lanes) {
  std::optional<SlabTable> slabs;
  if (backend.ok()) slabs.emplace(**backend);
  const auto serve = [&](Lane lane) {
    backend.ok() ? ServeLane(lane, **backend, *slabs) : RefuseLane(lane, backend.status());
  };
  std::vector<std::jthread> copy_lanes;
  for (int lane = 1; lane < lanes; ++lane) copy_lanes.emplace_back(serve, static_cast<Lane>(lane));
  serve(Lane::kCompute);
  return 0;
}

int Main(const std::vector<std::string_view>& arguments) {
  omp_get_max_threads();  // Starts OpenMP, if loading has not.
  RemoveOpenMpFile(getpid());
  // Only now, so that the server's death cannot leave the file behind. If the server has died
  // already, its closed sockets end this process instead.
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  int lanes = 0;
  if (arguments.size() == 1 && arguments[0] == "--probe") Probe();
  if (arguments.size() == 1 && arguments[0] == "--list-gpus") PrintGpuUuids();
  if (arguments.size() > 1 && arguments[0] == "--monitor") {
    ServeMonitor(std::span(arguments).subspan(1));
  }
  if (arguments.size() == 2 && arguments[0] == "--cpu" && absl::SimpleAtoi(arguments[1], &lanes)) {
    return Serve(CreateCpuBackend(), lanes);
  }
  if (arguments.size() == 2 && arguments[0] == "--cuda") {
    absl::StatusOr<std::unique_ptr<Backend>> backend = CreateCudaBackend(std::string(arguments[1]));
    if (!backend.ok()) backend = ExplainFailedStart(backend.status());
    return Serve(backend, kLaneCount);
  }
  std::fputs(kUsage, stderr);
  return 2;
}

}  // namespace
}  // namespace gpuyard::server

int main(int argc, char** argv) { return gpuyard::server::Main({argv + 1, argv + argc}); }
