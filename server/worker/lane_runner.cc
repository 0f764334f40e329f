#include "server/worker/lane_runner.h"

#include <chrono>
#include <unordered_map>

#include "common/status_macros.h"
#include "server/worker/lane_socket.h"

namespace gpuyard::server {
namespace {

int SocketOf(Lane lane) { return kFirstLaneFd + static_cast<int>(lane); }

StageDone::Outcome OutcomeOf(const absl::Status& status) {
  if (status.ok()) return StageDone::Outcome::kOk;
  if (absl::IsResourceExhausted(status)) return StageDone::Outcome::kOutOfMemory;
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
        socket_.Answer(Run(*run, next->cancelled));
      } else if (const auto* map = std::get_if<MapSlab>(&next->request)) {
        Require(slabs_.Map(*map, next->fd.get()));
      } else if (const auto* release = std::get_if<ReleaseSlab>(&next->request)) {
        slabs_.Release(release->slab);
      } else if (const auto* forget = std::get_if<ForgetStage>(&next->request)) {
        stages_.erase(forget->key);
      }
    }
  }

 private:
  struct CompiledStage {
    std::shared_ptr<const std::vector<Step>> steps;
    std::vector<CompiledKernel> kernels;  // For the steps that have been reached so far.
  };

  // A failure that has no stage to be reported with is reported with the next.
  void Require(const absl::Status& status) {
    if (!status.ok()) broken_.Update(absl::AbortedError(status.message()));
  }

  StageDone Run(const RunStage& run, bool cancelled) {
    CompiledStage once;
    CompiledStage& stage = run.key == 0 ? once : stages_[run.key];
    if (run.steps != nullptr) stage = {.steps = run.steps};
    StageDone done;
    if (cancelled) return done;
    const auto start = std::chrono::steady_clock::now();
    done.start_nanoseconds = std::chrono::nanoseconds(start.time_since_epoch()).count();
    done.cold = stage.kernels.empty();
    absl::Status status = broken_;
    if (status.ok()) {
      status = LaunchSteps(run, stage, done.step);
      // Even after a failure: the server reuses the memory once it has the answer.
      const absl::Status waited = backend_.Wait(lane_);
      if (status.ok() || absl::IsAborted(waited)) status = waited;
    }
    done.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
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

  absl::Status LaunchSteps(const RunStage& run, CompiledStage& stage, int32_t& reached) {
    slots_.clear();
    for (const Binding& binding : run.bindings) {
      ASSIGN_OR_RETURN(slots_.emplace_back(), slabs_.Resolve(binding));
    }
    for (size_t i = 0; i < stage.steps->size(); ++i) {
      reached = static_cast<int32_t>(i);
      const Step& step = (*stage.steps)[i];
      if (i == stage.kernels.size()) {
        ASSIGN_OR_RETURN(CompiledKernel kernel, backend_.Compile(step.kernel));
        stage.kernels.push_back(std::move(kernel));
      }
      inputs_.clear();
      for (const Address& input : step.inputs) inputs_.push_back(slots_[input.slot] + input.offset);
      std::byte* const output = slots_[step.output.slot] + step.output.offset;
      RETURN_IF_ERROR(stage.kernels[i]({lane_, inputs_, output, run.nonce, run.iteration}));
    }
    return absl::OkStatus();
  }

  const Lane lane_;
  Backend& backend_;
  SlabTable& slabs_;
  LaneSocket socket_;
  absl::Status broken_;
  std::unordered_map<uint64_t, CompiledStage> stages_;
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
      socket.Answer({StageDone::Outcome::kFatal, std::string(cause.message())});
    }
  }
}

}  // namespace gpuyard::server
