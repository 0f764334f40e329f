#include "server/worker/lane_runner.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <unordered_map>

#include "common/status_macros.h"
#include "server/worker/calibrator.h"
#include "server/worker/lane_socket.h"
#include "server/worker/self_test.h"

namespace gpuyard::server {
namespace {

// Jobs that follow one another more closely than this are not held up by a calibration.
constexpr std::chrono::milliseconds kIdleBeforeCalibrating{20};
// Such a stage takes less time than sending an answer, so the answer before it waits for it.
constexpr double kBriefSeconds = 10e-6;

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

int64_t ThreadPageFaults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

int SocketOf(Lane lane) { return kFirstLaneFd + static_cast<int>(lane); }

StageDone::Outcome OutcomeOf(const absl::Status& status) {
  if (status.ok()) return StageDone::Outcome::kOk;
  if (absl::IsResourceExhausted(status)) return StageDone::Outcome::kOutOfMemory;
  if (absl::IsUnavailable(status)) return StageDone::Outcome::kNoPeerAccess;
  return absl::IsAborted(status) ? StageDone::Outcome::kFatal : StageDone::Outcome::kFailed;
}

class LaneRunner {
 public:
  LaneRunner(Lane lane, Backend& backend, SlabTable& slabs)
      : lane_(lane), backend_(backend), slabs_(slabs), socket_(SocketOf(lane)) {}

  void Serve() {
    Require(backend_.AttachThread());
    while (const std::optional<LaneSocket::Received> next = socket_.Next()) {
      if (const auto* run = std::get_if<RunStage>(&next->request)) {
        const StageDone done = Run(*run, next->cancelled);
        socket_.Answer(done, done.outcome == StageDone::Outcome::kOk && NextIsBrief());
      } else if (const auto* map = std::get_if<MapSlab>(&next->request)) {
        Require(slabs_.Map(*map, next->fd.get()));
      } else if (const auto* release = std::get_if<ReleaseSlab>(&next->request)) {
        slabs_.Release(release->slab);
      } else if (const auto* forget = std::get_if<ForgetStage>(&next->request)) {
        stages_.erase(forget->key);
      } else if (const auto* calibrate = std::get_if<Calibrate>(&next->request)) {
        calibrator_.emplace(backend_, *calibrate);
      } else {
        slabs_.AwaitFrees();
        socket_.Answer(Fence{});
      }
      if (calibrator_.has_value()) CalibrateIfIdle();
    }
  }

 private:
  struct CompiledStage {
    std::shared_ptr<const std::vector<Step>> steps;
    std::unordered_map<const Kernel*, CompiledKernel> compiled;
    std::vector<const CompiledKernel*> kernels;  // For each step, unless compiling failed.
    bool brief = false;                          // When it last ran.
  };

  // On a CPU only: a GPU that is lost must be blamed on the right job, by what has been answered.
  bool NextIsBrief() const {
    const RunStage* next = socket_.NextStage();
    const auto known = next == nullptr ? stages_.end() : stages_.find(next->key);
    return known != stages_.end() && known->second.brief && backend_.foreign_memory() == nullptr;
  }

  // A failure that has no stage to be reported with is reported with the next.
  void Require(const absl::Status& status) {
    if (!status.ok()) broken_.Update(absl::AbortedError(status.message()));
  }

  void CalibrateIfIdle() {
    if (!broken_.ok() || !socket_.StaysIdle(kIdleBeforeCalibrating)) return;
    const absl::Status status = calibrator_->Continue([this] { return socket_.StaysIdle({}); });
    if (absl::IsCancelled(status)) return;
    Require(status);
    socket_.Answer(calibrator_->result());
    calibrator_.reset();
  }

  StageDone Run(const RunStage& run, bool cancelled) {
    CompiledStage once;
    CompiledStage& stage = run.key == 0 ? once : stages_[run.key];
    if (run.steps != nullptr) stage = {.steps = run.steps};
    StageDone done;
    if (cancelled) return done;
    const auto start = std::chrono::steady_clock::now();
    done.start_nanoseconds = std::chrono::nanoseconds(start.time_since_epoch()).count();
    absl::Status status = broken_;
    if (status.ok() && run.self_test) status = SelfTest(backend_);
    if (status.ok()) status = ResolveSlots(run, *stage.steps, done);
    if (status.ok()) status = CompileSteps(stage, done);
    if (status.ok()) {
      if (lane_ != Lane::kCompute) NoteTransfers(run, *stage.steps);
      const int64_t faults_before = ThreadPageFaults();
      done.setup_seconds = SecondsSince(start);
      status = LaunchSteps(run, stage, done.step);
      // Even after a failure: the server reuses the memory once it has the answer.
      const absl::Status waited = backend_.Wait(lane_);
      if (status.ok() || absl::IsAborted(waited)) status = waited;
      done.page_faults = ThreadPageFaults() - faults_before;
    }
    done.seconds = SecondsSince(start);
    stage.brief = status.ok() && done.seconds < kBriefSeconds;
    done.outcome = OutcomeOf(status);
    done.message = status.message();
    const std::optional<DataFault> fault =
        lane_ == Lane::kCompute ? backend_.TakeDataFault() : std::nullopt;
    if (fault.has_value() && status.ok()) {
      done.outcome = StageDone::Outcome::kBadData;
      done.fault = *fault;
    }
    return done;
  }

  absl::Status ResolveSlots(const RunStage& run, const std::vector<Step>& steps, StageDone& done) {
    slots_.clear();
    for (const Binding& binding : run.bindings) {
      const absl::StatusOr<std::byte*> data = slabs_.Resolve(binding);
      if (!data.ok()) {
        done.step = FirstUser(steps, static_cast<int32_t>(slots_.size()));
        return data.status();
      }
      slots_.push_back(*data);
      if (binding.sharing == Binding::Sharing::kExport) {
        done.handles.push_back(slabs_.HandleOf(binding.slab));
      }
    }
    return absl::OkStatus();
  }

  static int32_t FirstUser(const std::vector<Step>& steps, int32_t slot) {
    const auto uses = [&](const Step& step) {
      return step.output.slot == slot || std::ranges::count(step.inputs, slot, &Address::slot) > 0;
    };
    return static_cast<int32_t>(std::ranges::find_if(steps, uses) - steps.begin());
  }

  // Before any launch, so that the time of the work can be told from the time of compiling.
  absl::Status CompileSteps(CompiledStage& stage, StageDone& done) {
    while (stage.kernels.size() < stage.steps->size()) {
      done.step = static_cast<int32_t>(stage.kernels.size());
      const Kernel& kernel = *(*stage.steps)[done.step].kernel;
      CompiledKernel& compiled = stage.compiled[&kernel];
      if (compiled == nullptr) {
        ASSIGN_OR_RETURN(compiled, backend_.Compile(kernel));
      }
      stage.kernels.push_back(&compiled);
      const auto* product = std::get_if<MatMulKernel>(&kernel);
      const auto* conv = std::get_if<ConvKernel>(&kernel);
      if (product == nullptr && conv == nullptr) continue;
      const DType dtype = product != nullptr ? product->dtype : conv->dtype;
      done.cold |= libraries_used_.emplace(kernel.index(), dtype).second;
    }
    return absl::OkStatus();
  }

  void NoteTransfers(const RunStage& run, const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      const auto* copy = step.kernel.As<CopyKernel>();
      if (copy == nullptr) continue;
      if (copy->direction == CopyKernel::Direction::kUpload) {
        slabs_.NoteTransfer(run.bindings[step.inputs[0].slot].slab, copy->bytes);
      } else if (copy->direction == CopyKernel::Direction::kDownload) {
        slabs_.NoteTransfer(run.bindings[step.output.slot].slab, copy->bytes);
      }
    }
  }

  absl::Status LaunchSteps(const RunStage& run, CompiledStage& stage, int32_t& reached) {
    for (size_t i = 0; i < stage.steps->size(); ++i) {
      reached = static_cast<int32_t>(i);
      const Step& step = (*stage.steps)[i];
      inputs_.clear();
      for (const Address& input : step.inputs) inputs_.push_back(slots_[input.slot] + input.offset);
      std::byte* const output = slots_[step.output.slot] + step.output.offset;
      RETURN_IF_ERROR((*stage.kernels[i])({lane_, inputs_, output, run.nonce, run.iteration}));
    }
    return absl::OkStatus();
  }

  const Lane lane_;
  Backend& backend_;
  SlabTable& slabs_;
  LaneSocket socket_;
  absl::Status broken_;
  std::unordered_map<uint64_t, CompiledStage> stages_;
  std::set<std::pair<size_t, DType>> libraries_used_;  // By kind of kernel.
  std::optional<Calibrator> calibrator_;
  // Members only so that small stages allocate nothing.
  std::vector<std::byte*> slots_;
  std::vector<std::byte*> inputs_;
};

}  // namespace

void ServeLane(Lane lane, Backend& backend, SlabTable& slabs) {
  LaneRunner(lane, backend, slabs).Serve();
}

void RefuseLane(Lane lane, const absl::Status& cause) {
  LaneSocket socket(SocketOf(lane));
  while (const std::optional<LaneSocket::Received> next = socket.Next()) {
    if (std::holds_alternative<RunStage>(next->request)) {
      socket.Answer(StageDone{.outcome = absl::IsResourceExhausted(cause)
                                             ? StageDone::Outcome::kOutOfMemory
                                             : StageDone::Outcome::kFatal,
                              .message = std::string(cause.message()),
                              .never_started = true});
    } else if (std::holds_alternative<Fence>(next->request)) {
      socket.Answer(Fence{});
    }
  }
}

}  // namespace gpuyard::server
