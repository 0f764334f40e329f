#include "server/pool/worker.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Smaller slabs are shared by tiny jobs, and a larger arena would hold up its lane for too long.
constexpr int64_t kLeastPopulatedBytes = int64_t{10} << 20;
constexpr int64_t kMostPopulatedArenaBytes = int64_t{128} << 20;
// A stage hangs once it has taken this many times its prediction, and the hang timeout too.
constexpr double kMostLateness = 50;
constexpr int64_t kCancelledSeconds = 2;
// Nothing predicts a whole model's first call, so it gets this many times the hang timeout.
constexpr int64_t kReplicaPatience = 10;
constexpr int64_t kReapingSeconds = 15;

// What a compiled stage takes in a worker, in units of a plain step.
int64_t WeightOf(const std::vector<Step>& steps) {
  constexpr int64_t kStageWeight = 16;
  constexpr int64_t kProductWeight = 512;  // oneDNN generates code for each shape.
  std::set<std::array<int64_t, 4>> products;
  int64_t weight = kStageWeight;
  for (const Step& step : steps) {
    if (const auto* product = step.kernel.As<MatMulKernel>()) {
      products.insert({product->m, product->n, product->k, product->batch.back()});
    }
    const auto* map = step.kernel.As<MapKernel>();
    const bool window =
        step.kernel.As<ConvKernel>() != nullptr || step.kernel.As<PoolKernel>() != nullptr;
    weight += window ? kProductWeight : 1 + (map == nullptr ? 0 : std::ssize(map->program) / 8);
  }
  return weight + kProductWeight * std::ssize(products);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Launch(const WorkerLauncher& launcher,
                                                       int32_t device, const DeviceInfo& info,
                                                       OnExited on_exit) {
  auto worker = std::make_unique<Worker>();
  Worker* self = worker.get();
  self->device_ = device;
  self->is_gpu_ = info.is_gpu;
  self->has_peers_ = !info.peers.empty();
  self->on_exit_ = std::move(on_exit);
  WorkerLink::Events events{
      .on_stage_done = [self](Lane lane,
                              StageDone done) { self->OnStageDone(lane, std::move(done)); },
      .on_exit = [self](const std::string& ending) { self->OnExit(ending); },
      .on_fence = [self] { self->OnFence(); },
      .on_calibrated =
          [self](const Calibration& calibration) {
            if (self->on_calibrated_ != nullptr)
              std::exchange(self->on_calibrated_, nullptr)(calibration);
          }};
  ASSIGN_OR_RETURN(self->link_, launcher(info, std::move(events)));
  return worker;
}

void Worker::Run(Lane lane, StageOrder order) {
  LaneState& state = lanes_[static_cast<size_t>(lane)];
  SentStage sent{.on_done = std::move(order.on_done),
                 .job = order.job,
                 .predicted_seconds = order.predicted_seconds};
  RunStage run{.job = order.job,
               .nonce = order.nonce,
               .iteration = order.iteration,
               .key = order.key,
               .self_test = order.self_test};
  run.repetition.swap(order.repetition);
  run.bindings.reserve(order.blocks.size());
  for (const Block* block : order.blocks)
    run.bindings.push_back(Bind(lane, *block, order.exports, sent));
  if (order.request != nullptr) {
    state.unanswered.push_back(std::move(sent));
    return link_->Send(lane, *order.request, -1);
  }
  if (order.key == 0 || state.stages.Find(order.key) == nullptr) {
    if (order.key != 0) {
      state.stages.Insert(order.key, true, WeightOf(*order.steps),
                          [&](uint64_t evicted) { link_->Send(lane, ForgetStage{evicted}, -1); });
    }
    run.steps = std::move(order.steps);
  }
  state.unanswered.push_back(std::move(sent));
  link_->Send(lane, std::move(run), -1);
}

void Worker::Cancel(Lane lane, uint64_t job) {
  for (SentStage& stage : lanes_[static_cast<size_t>(lane)].unanswered) {
    stage.cancelled = stage.cancelled || stage.job == job;
  }
  link_->Send(lane, CancelJob{job}, -1);
}

bool Worker::RunsCancelledStage() const {
  return std::ranges::any_of(lanes_, [](const LaneState& lane) {
    return !lane.unanswered.empty() && lane.unanswered[0].cancelled;
  });
}

bool Worker::IsOverdue() const { return std::ranges::any_of(lanes_, &LaneState::overdue); }

bool Worker::HoldsUp(uint64_t job) const {
  return std::ranges::any_of(lanes_, [&](const LaneState& lane) {
    return lane.overdue && std::ranges::count(lane.unanswered, job, &SentStage::job) > 0;
  });
}

void Worker::Kill(StageDone failure) {
  if (failure_.has_value()) return;
  failure_ = std::move(failure);
  link_->Kill();
}

bool Worker::Supervise(int64_t hang_seconds) {
  if (failure_.has_value()) return ++seconds_since_kill_ == kReapingSeconds;
  if (is_replica) hang_seconds *= kReplicaPatience;
  // A lane may be waiting for another's long stage, since freeing memory waits for the device.
  double longest = 0;
  for (const LaneState& lane : lanes_) {
    if (!lane.unanswered.empty()) longest = std::max(longest, lane.unanswered[0].predicted_seconds);
  }
  for (LaneState& lane : lanes_) {
    if (lane.unanswered.empty()) continue;
    const int64_t silent = lane.silent_seconds++;
    if (silent >= hang_seconds && static_cast<double>(silent) > kMostLateness * longest) {
      Kill({StageDone::Outcome::kFatal,
            absl::StrCat("its worker hung for ", silent, " s (--hang-timeout)")});
    }
    lane.overdue = lane.unanswered[0].cancelled && silent >= (is_replica ? 1 : kCancelledSeconds);
  }
  if (IsOverdue() && (is_replica || !is_gpu_)) Kill({StageDone::Outcome::kFatal, kReplacedCause});
  return false;
}

void Worker::Abandon() { TakeUnanswered (*failure_)(); }

std::vector<uint64_t> Worker::MappedSlabs() const {
  std::vector<uint64_t> slabs;
  for (const LaneState& lane : lanes_)
    slabs.insert(slabs.end(), lane.slabs.begin(), lane.slabs.end());
  return slabs;
}

Binding Worker::Bind(Lane lane, const Block& block, bool exports, SentStage& stage) {
  Slab& slab = *block.slab;
  Binding binding{slab.id, slab.bytes, block.offset};
  const bool is_new = !std::exchange(slab.used, true);
  if (slab.fd.valid()) {
    if (lanes_[static_cast<size_t>(lane)].slabs.insert(slab.id).second) {
      const bool populate = is_new && slab.bytes >= kLeastPopulatedBytes &&
                            (slab.session != kNoSession || slab.bytes <= kMostPopulatedArenaBytes);
      link_->Send(lane, MapSlab{slab.id, slab.bytes, populate}, slab.fd.get());
    }
    return binding;
  }
  if (!slab.gpu.has_value()) slab.gpu = device_;
  if (*slab.gpu != device_ || is_replica) {
    binding.sharing = Binding::Sharing::kImport;
    binding.handle = slab.handle.value_or("");
    imports_.emplace(slab.id, *slab.gpu);
    stage.imports.push_back(&slab);
  } else if ((has_peers_ || exports) && !slab.handle.has_value()) {
    // Each stage asks until one has answered, since any of them may be the first to end.
    binding.sharing = Binding::Sharing::kExport;
    stage.exports.push_back(&slab);
  }
  return binding;
}

void Worker::Measure(const Calibrate& request, OnCalibrated on_calibrated) {
  on_calibrated_ = std::move(on_calibrated);
  link_->Send(Lane::kCompute, request, -1);
}

void Worker::SendFreeing(Lane lane, WorkerRequest request) {
  if (!IsOverdue()) return link_->Send(lane, request, -1);
  put_off_.emplace_back(lane, std::move(request));
}

void Worker::Unmap(uint64_t host_slab) {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (lanes_[lane].slabs.erase(host_slab) > 0) {
      SendFreeing(static_cast<Lane>(lane), ReleaseSlab{host_slab});
    }
  }
}

void Worker::Free(uint64_t own_slab) {
  for (int lane = 0; lane < kLaneCount; ++lane) {
    SendFreeing(static_cast<Lane>(lane), ReleaseSlab{own_slab});
  }
}

void Worker::AwaitFrees(Action on_freed) {
  fences_.push_back(std::move(on_freed));
  SendFreeing(FenceLane(), Fence{});
}

std::vector<uint64_t> Worker::ImportsFrom(int32_t gpu) const {
  std::vector<uint64_t> slabs;
  for (const auto& [slab, its_gpu] : imports_) {
    if (its_gpu == gpu) slabs.push_back(slab);
  }
  return slabs;
}

void Worker::Close(uint64_t slab, Action on_closed) {
  imports_.erase(slab);
  closing_.emplace(slab, std::move(on_closed));
  CloseUnused();
}

bool Worker::InUse(uint64_t imported_slab) const {
  return std::ranges::any_of(lanes_, [&](const LaneState& lane) {
    return std::ranges::any_of(lane.unanswered, [&](const SentStage& stage) {
      return std::ranges::count(stage.imports, imported_slab, &Slab::id) > 0;
    });
  });
}

void Worker::CloseUnused() {
  for (auto next = closing_.begin(); next != closing_.end();) {
    const auto entry = next++;
    if (InUse(entry->first)) continue;
    SendFreeing(FenceLane(), ReleaseSlab{entry->first});
    AwaitFrees(std::move(closing_.extract(entry).mapped()));
  }
}

void Worker::OnStageDone(Lane lane, StageDone done) {
  auto& unanswered = lanes_[static_cast<size_t>(lane)].unanswered;
  if (failure_.has_value() || unanswered.empty()) return;
  if (done.outcome == StageDone::Outcome::kFatal || done.never_started) {
    // Its stages fail once it has gone, so that the next job finds a new worker.
    return Kill({done.outcome, absl::StrCat("its worker failed: ", done.message)});
  }
  lanes_[static_cast<size_t>(lane)].silent_seconds = 0;
  lanes_[static_cast<size_t>(lane)].overdue = false;
  for (auto& [its_lane, request] : std::exchange(put_off_, {})) {
    SendFreeing(its_lane, std::move(request));
  }
  SentStage stage = std::move(unanswered.front());
  unanswered.pop_front();
  for (size_t i = 0; i < std::min(stage.exports.size(), done.handles.size()); ++i) {
    stage.exports[i]->handle = std::move(done.handles[i]);
  }
  // What it read of a dead worker's memory is undefined, and a refusal says nothing of the link.
  if (std::ranges::any_of(stage.imports, &Slab::lost)) {
    done.outcome = StageDone::Outcome::kFatal;
    done.message = kLostDataCause;
  }
  CloseUnused();
  stage.on_done(done);
}

void Worker::OnFence() {
  if (fences_.empty()) return;
  Action on_freed = std::move(fences_.front());
  fences_.pop_front();
  on_freed();
}

void Worker::OnExit(const std::string& ending) {
  const StageDone failure =
      failure_.value_or(StageDone{StageDone::Outcome::kFatal, absl::StrCat("its worker ", ending)});
  Action fail = TakeUnanswered(failure);
  if (on_calibrated_ != nullptr) on_calibrated_(std::nullopt);
  std::exchange(on_exit_, nullptr)(*this, failure);
  fail();
}

Action Worker::TakeUnanswered(StageDone failure) {
  for (auto& [slab, on_closed] : std::exchange(closing_, {}))
    fences_.push_back(std::move(on_closed));
  imports_.clear();
  std::array<std::deque<SentStage>, kLaneCount> stages;
  for (size_t lane = 0; lane < stages.size(); ++lane) stages[lane].swap(lanes_[lane].unanswered);
  return [stages = std::move(stages), fences = std::exchange(fences_, {}),
          failure = std::move(failure)]() mutable {
    for (std::deque<SentStage>& lane : stages) {
      for (SentStage& stage : lane) {
        failure.suspect = &stage == &lane.front();
        stage.on_done(failure);
      }
    }
    for (Action& on_freed : fences) on_freed();
  };
}

}  // namespace gpuyard::server
