#include "server/worker/lane_runner.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <set>
#include <unordered_map>

#include "common/status_macros.h"
#include "server/worker/calibrator.h"
#include "server/worker/compiled_stage.h"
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

bool IsZero(DType dtype, const std::byte* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, DTypeSize(dtype));
  // A floating zero may have a sign.
  return (IsFloating(dtype) ? bits << (65 - 8 * DTypeSize(dtype)) : bits) == 0;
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
  struct KnownStage {
    std::optional<CompiledStage> compiled;
    bool brief = false;  // When it last ran.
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
    KnownStage once;
    KnownStage& known = run.key == 0 ? once : stages_[run.key];
    if (run.steps != nullptr) {
      known.compiled.emplace(backend_, lane_, run.steps, run.key == 0 ? nullptr : &recordings_);
    }
    CompiledStage& stage = *known.compiled;
    StageDone done;
    if (cancelled) return done;
    const auto start = std::chrono::steady_clock::now();
    done.start_nanoseconds = std::chrono::nanoseconds(start.time_since_epoch()).count();
    absl::Status status = broken_;
    if (status.ok() && run.self_test) status = SelfTest(backend_);
    if (status.ok()) status = ResolveSlots(run, stage.steps(), done);
    if (status.ok()) status = stage.Prepare(run, slots_, done.step);
    if (status.ok()) {
      if (lane_ != Lane::kCompute) NoteTransfers(run, stage.steps());
      done.cold = !stage.has_run() && UsesNewLibrary(stage.steps());
      const int64_t faults_before = ThreadPageFaults();
      done.setup_seconds = SecondsSince(start);
      status = stage.Queue(run, slots_, done.step);
      if (status.ok() && run.repetition.has_value()) status = Repeat(run, stage, done);
      // Even after a failure: the server reuses the memory once it has the answer.
      const absl::Status waited = backend_.Wait(lane_);
      if (status.ok() || absl::IsAborted(waited)) status = waited;
      done.page_faults = ThreadPageFaults() - faults_before;
    }
    done.seconds = SecondsSince(start);
    known.brief = status.ok() && done.seconds < kBriefSeconds;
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

  // Queues the iterations after the first. It waits only to read `until`.
  absl::Status Repeat(const RunStage& first, CompiledStage& stage, StageDone& done) {
    const Repetition& repetition = *first.repetition;
    for (RunStage run = first; done.iterations < repetition.most; ++done.iterations) {
      if (const std::optional<Address>& until = repetition.until) {
        RETURN_IF_ERROR(backend_.Wait(lane_));
        if (!IsZero(repetition.until_dtype, slots_[until->slot] + until->offset)) break;
      }
      for (const auto& [input, output] : repetition.swaps) {
        std::swap(slots_[input], slots_[output]);
        std::swap(run.bindings[input], run.bindings[output]);
      }
      ++run.iteration;
      RETURN_IF_ERROR(stage.Prepare(run, slots_, done.step));
      RETURN_IF_ERROR(stage.Queue(run, slots_, done.step));
    }
    return absl::OkStatus();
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

  bool UsesNewLibrary(const std::vector<Step>& steps) {
    bool is_new = false;
    for (const Step& step : steps) {
      const auto* product = step.kernel.As<MatMulKernel>();
      const auto* conv = step.kernel.As<ConvKernel>();
      if (product == nullptr && conv == nullptr) continue;
      const DType dtype = product != nullptr ? product->dtype : conv->dtype;
      is_new |= libraries_used_.emplace(step.kernel.get()->index(), dtype).second;
    }
    return is_new;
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

  const Lane lane_;
  Backend& backend_;
  SlabTable& slabs_;
  LaneSocket socket_;
  absl::Status broken_;
  CompiledStage::Recordings recordings_;
  std::unordered_map<uint64_t, KnownStage> stages_;
  std::set<std::pair<size_t, DType>> libraries_used_;  // By kind of kernel.
  std::optional<Calibrator> calibrator_;
  std::vector<std::byte*> slots_;  // A member only so that small stages allocate nothing.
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
