#include "server/pool/worker.h"

#include <absl/strings/str_cat.h>

#include <set>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// What a compiled stage takes in a worker, in units of a plain step.
int64_t WeightOf(const std::vector<Step>& steps) {
  constexpr int64_t kStageWeight = 16;
  constexpr int64_t kProductWeight = 512;  // oneDNN generates code for each shape.
  std::set<std::array<int64_t, 4>> products;
  int64_t weight = kStageWeight;
  for (const Step& step : steps) {
    if (const auto* product = std::get_if<MatMulKernel>(&step.kernel)) {
      products.insert({product->m, product->n, product->k, product->batch.back()});
    }
    const auto* map = std::get_if<MapKernel>(&step.kernel);
    const bool window = std::holds_alternative<ConvKernel>(step.kernel) ||
                        std::holds_alternative<PoolKernel>(step.kernel);
    weight += window ? kProductWeight : 1 + (map == nullptr ? 0 : std::ssize(map->program) / 8);
  }
  return weight + kProductWeight * std::ssize(products);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Launch(
    const WorkerLauncher& launcher, const DeviceInfo& device,
    std::function<void(Worker&, const std::string& cause)> on_exit) {
  auto worker = std::make_unique<Worker>();
  Worker* self = worker.get();
  self->on_exit_ = std::move(on_exit);
  ASSIGN_OR_RETURN(
      self->link_,
      launcher(device, {[self](Lane lane, const StageDone& done) { self->OnStageDone(lane, done); },
                        [self](const std::string& ending) { self->OnExit(ending); }}));
  return worker;
}

void Worker::Run(Lane lane, StageOrder order) {
  LaneState& state = lanes_[static_cast<size_t>(lane)];
  RunStage run{
      .job = order.job, .nonce = order.nonce, .iteration = order.iteration, .key = order.key};
  run.bindings.reserve(order.blocks.size());
  for (const Block* block : order.blocks) {
    const Slab& slab = *block->slab;
    if (slab.fd.valid() && state.slabs.insert(slab.id).second) {
      link_->Send(lane, MapSlab{slab.id, slab.bytes}, slab.fd.get());
    }
    run.bindings.push_back({slab.id, slab.bytes, block->offset});
  }
  if (order.key == 0 || state.stages.Find(order.key) == nullptr) {
    if (order.key != 0) {
      state.stages.Insert(order.key, true, WeightOf(*order.steps),
                          [&](uint64_t evicted) { link_->Send(lane, ForgetStage{evicted}, -1); });
    }
    run.steps = std::move(order.steps);
  }
  state.unanswered.push_back(std::move(order.on_done));
  link_->Send(lane, std::move(run), -1);
}

void Worker::Release(const Slab& slab) {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    // Only GPUs have slabs without a descriptor, and they have every lane.
    if (!slab.fd.valid() || lanes_[lane].slabs.erase(slab.id) > 0) {
      link_->Send(static_cast<Lane>(lane), ReleaseSlab{slab.id}, -1);
    }
  }
}

void Worker::OnStageDone(Lane lane, const StageDone& done) {
  auto& unanswered = lanes_[static_cast<size_t>(lane)].unanswered;
  if (!fatal_error_.empty() || unanswered.empty()) return;
  if (done.outcome == StageDone::Outcome::kFatal) {
    // Its stages fail once it has gone, so that the next job finds a new worker.
    fatal_error_ = absl::StrCat("its worker failed: ", done.message);
    link_->Kill();
    return;
  }
  auto on_done = std::move(unanswered.front());
  unanswered.pop_front();
  on_done(done);
}

void Worker::OnExit(const std::string& ending) {
  const StageDone failure{StageDone::Outcome::kFatal, fatal_error_.empty()
                                                          ? absl::StrCat("its worker ", ending)
                                                          : fatal_error_};
  std::array<LaneState, kLaneCount> lanes = std::move(lanes_);
  std::exchange(on_exit_, nullptr)(*this, failure.message);
  for (LaneState& lane : lanes) {
    for (auto& on_done : lane.unanswered) on_done(failure);
  }
}

}  // namespace gpuyard::server
