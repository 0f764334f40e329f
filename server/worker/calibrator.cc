#include "server/worker/calibrator.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <limits>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Long beside a launch, and short beside a time slice, so that the best run is an undisturbed one.
constexpr double kLongEnoughSeconds = 1e-3;
constexpr double kMostGrowth = 16;
constexpr int64_t kFirstBytes = 64 << 10;  // Of each of the two buffers.
// The first run of a size may touch new pages, or load code.
constexpr int kRunsPerSize = 2;
constexpr int kRunsOfLastSize = 4;

// A kernel that reads one buffer and writes the other.
struct Trial {
  Kernel kernel;
  double work = 0;  // Operations or bytes.
};

struct Probe {
  double Calibration::* rate;
  Trial (*make)(int64_t buffer_bytes, const Calibrate& request);
  double exponent = 1;  // The work grows as this power of the bytes.
  bool reads_host = false;
  bool writes_host = false;
};

template <DType kDType>
Trial ProductTrial(int64_t bytes, const Calibrate& /*request*/) {
  const double elements = static_cast<double>(bytes) / static_cast<double>(DTypeSize(kDType));
  const int64_t side = static_cast<int64_t>(std::sqrt(elements)) / 64 * 64;
  const MatrixView view{.leading = side, .batch_strides = {0}};
  return {MatMulKernel{kDType, side, side, side, {1}, view, view}, 2 * std::pow(side, 3)};
}

Trial MemoryTrial(int64_t bytes, const Calibrate& request) {
  const double traffic = 2 * static_cast<double>(bytes);
  if (request.is_card) return {CopyKernel{.bytes = bytes}, traffic};
  // Unlike a copy, this uses all of a CPU's threads.
  return {MapKernel{.shape = {bytes / 4},
                    .inputs = {{.buffer = 0, .strides = {1}}},
                    .program = {{.op = ElementOp::kAbs, .a = 0}}},
          traffic};
}

template <CopyKernel::Direction kDirection>
Trial LinkTrial(int64_t bytes, const Calibrate& /*request*/) {
  return {CopyKernel{kDirection, bytes}, static_cast<double>(bytes)};
}

constexpr std::array kProbes = {
    Probe{&Calibration::float32_flops, ProductTrial<DType::kFloat32>, 1.5},
    Probe{&Calibration::float64_flops, ProductTrial<DType::kFloat64>, 1.5},
    Probe{&Calibration::memory_bandwidth, MemoryTrial},
    Probe{.rate = &Calibration::upload_bandwidth,
          .make = LinkTrial<CopyKernel::Direction::kUpload>,
          .reads_host = true},
    Probe{.rate = &Calibration::download_bandwidth,
          .make = LinkTrial<CopyKernel::Direction::kDownload>,
          .writes_host = true}};

class ProbeRunner {
 public:
  ProbeRunner(Backend& backend, const Calibrate& request, absl::FunctionRef<bool()> may_run)
      : backend_(backend), request_(request), may_run_(may_run) {}

  absl::StatusOr<double> Measure(const Probe& probe) {
    const int64_t most = request_.most_bytes / 2 / kFirstBytes * kFirstBytes;
    for (int64_t bytes = kFirstBytes;;) {
      const Trial trial = probe.make(bytes, request_);
      ASSIGN_OR_RETURN(const double seconds, BestSeconds(probe, trial, bytes, bytes >= most));
      if (seconds >= kLongEnoughSeconds || bytes >= most) return trial.work / seconds;
      const double wanted = std::pow(1.5 * kLongEnoughSeconds / seconds, 1 / probe.exponent);
      const double grown = static_cast<double>(bytes) * std::min(wanted, kMostGrowth);
      bytes = std::min(most, RoundUp(static_cast<int64_t>(grown), kFirstBytes));
    }
  }

 private:
  absl::StatusOr<double> BestSeconds(const Probe& probe, const Trial& trial, int64_t bytes,
                                     bool is_largest) {
    ASSIGN_OR_RETURN(const CompiledKernel kernel, backend_.Compile(trial.kernel));
    ASSIGN_OR_RETURN(std::byte* const memory, backend_.Allocate(2 * bytes));
    const absl::Cleanup free = [&] { backend_.Free(memory, 2 * bytes); };
    std::vector<std::byte> host(probe.reads_host || probe.writes_host ? bytes : 0);
    std::byte* const input = probe.reads_host ? host.data() : memory;
    std::byte* const output = probe.writes_host ? host.data() : memory + bytes;
    // Pages that were never written may all be one page of zeros, which stays in the cache.
    ASSIGN_OR_RETURN(const CompiledKernel fill, backend_.Compile(CopyKernel{.bytes = bytes}));
    RETURN_IF_ERROR(Time(fill, memory + bytes, memory).status());

    double best = std::numeric_limits<double>::infinity();
    const auto is_last = [&] { return is_largest || best >= kLongEnoughSeconds; };
    for (int run = 0; run < (is_last() ? kRunsOfLastSize : kRunsPerSize); ++run) {
      ASSIGN_OR_RETURN(const double seconds, Time(kernel, input, output));
      best = std::min(best, seconds);
    }
    return best;
  }

  absl::StatusOr<double> Time(const CompiledKernel& kernel, std::byte* input, std::byte* output) {
    if (!may_run_()) return absl::CancelledError();
    const std::array inputs = {input, input};
    const auto start = std::chrono::steady_clock::now();
    const absl::Status launched = kernel({.inputs = inputs, .output = output});
    RETURN_IF_ERROR(backend_.Wait(Lane::kCompute));
    RETURN_IF_ERROR(launched);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  Backend& backend_;
  const Calibrate& request_;
  absl::FunctionRef<bool()> may_run_;
};

}  // namespace

absl::Status Calibrator::Continue(absl::FunctionRef<bool()> may_run) {
  for (; probes_done_ < kProbes.size(); ++probes_done_) {
    const Probe& probe = kProbes[probes_done_];
    if ((probe.reads_host || probe.writes_host) && !request_.has_links) continue;
    const absl::StatusOr<double> rate = ProbeRunner(backend_, request_, may_run).Measure(probe);
    if (absl::IsCancelled(rate.status()) || absl::IsAborted(rate.status())) return rate.status();
    // An outside program may have left no memory for it, for example.
    result_.*probe.rate = rate.value_or(0);
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
