#include "server/pool/replica.h"

#include "common/status_macros.h"
#include "server/base/log.h"

namespace gpuyard::server {
namespace {

// Gives the call the handles of its slabs on the card.
std::shared_ptr<const WorkerRequest> WithHandles(const CallModel& call, const StageOrder& order) {
  std::map<uint64_t, std::string> handles;
  for (const Block* block : order.blocks) {
    if (!block->slab->fd.valid()) handles[block->slab->id] = block->slab->handle.value_or("");
  }
  if (handles.empty()) return order.request;
  CallModel opened = call;
  const auto open = [&](SlabPlace& place) {
    if (handles.contains(place.slab)) place.handle = handles[place.slab];
  };
  for (CallModel::Input& input : opened.inputs) open(input.place);
  for (CallModel::Output& output : opened.outputs) open(output.place);
  return std::make_shared<WorkerRequest>(std::move(opened));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Replica>> Replica::Start(Pool& pool, const WorkerLauncher& launcher,
                                                        int32_t device, BlockRef reservation) {
  auto replica = std::make_shared<Replica>(pool, device, std::move(reservation));
  const auto on_exit = [replica](const StageDone& failure) {
    if (replica->takes_orders()) LogWarning("a model's replica: " + failure.message);
    replica->state_ = State::kDismissed;
    replica->worker_ = nullptr;
    replica->reservation_ = nullptr;
  };
  ASSIGN_OR_RETURN(replica->worker_, pool.StartReplica(launcher, device, on_exit));
  return replica;
}

void Replica::Release() {
  --holds_;
  ExitIfDue();
}

void Replica::Run(StageOrder order) {
  pool_.ShareWithReplica(device_, std::move(order),
                         std::bind_front(&Replica::Send, shared_from_this()));
}

void Replica::Send(StageOrder order) {
  if (!takes_orders()) {
    return pool_.Answer(std::move(order),
                        {StageDone::Outcome::kFatal, "the model's worker went before the call"});
  }
  if (const auto* call = std::get_if<CallModel>(order.request.get())) {
    order.request = WithHandles(*call, order);
  }
  ++unanswered_;
  order.on_done = [self = shared_from_this(),
                   on_done = std::move(order.on_done)](const StageDone& done) mutable {
    --self->unanswered_;
    self->ExitIfDue();
    on_done(done);
  };
  worker_->Run(Lane::kCompute, std::move(order));
}

void Replica::Cancel(uint64_t job) {
  if (worker_ != nullptr && unanswered_ > 0) worker_->Cancel(Lane::kCompute, job);
}

void Replica::Stop() {
  if (usable()) state_ = State::kStopping;
  ExitIfDue();
}

void Replica::Dismiss() {
  state_ = State::kDismissed;
  ExitIfDue();
}

void Replica::ExitIfDue() {
  if (worker_ == nullptr || usable() || (holds_ > 0 && (takes_orders() || unanswered_ > 0))) return;
  state_ = State::kDismissed;
  worker_->Kill({StageDone::Outcome::kFatal, "its worker was stopped to make room"});
}

}  // namespace gpuyard::server
