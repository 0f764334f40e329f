#include "server/models/model_worker.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "server/base/log.h"

namespace gpuyard::server {

absl::StatusOr<std::shared_ptr<ModelWorker>> ModelWorker::Start(Executor& executor,
                                                                const WorkerLauncher& launcher,
                                                                int32_t device,
                                                                const DeviceInfo& info,
                                                                BlockRef reservation) {
  auto worker = std::make_shared<ModelWorker>(executor, device, std::move(reservation));
  ModelWorker* self = worker.get();
  WorkerLink::Events events{.on_stage_done =
                                [self](Lane, StageDone done) {
                                  if (self->on_answer_ != nullptr)
                                    std::exchange(self->on_answer_, {})(std::move(done));
                                },
                            .on_exit = [self](const std::string& ending) { self->OnExit(ending); },
                            .on_fence = [] {},
                            .on_calibrated = [](const Calibration&) {}};
  ASSIGN_OR_RETURN(self->link_, launcher(info, std::move(events)));
  LogInfo(absl::StrCat(info.name, ": started model worker ", self->pid()));
  self->last_used = executor.Now();
  return self->self_ = std::move(worker);
}

void ModelWorker::AwaitTurn(OnTurn on_turn) {
  if (std::exchange(in_turn_, true)) return waiting_.push_back(std::move(on_turn));
  on_turn(true);
}

void ModelWorker::EndTurn() {
  last_used = executor_.Now();
  if (!waiting_.empty()) {
    OnTurn next = std::move(waiting_.front());
    waiting_.pop_front();
    return next(true);
  }
  in_turn_ = false;
  if (stopping_) return Kill();
  std::erase_if(mapped_, [&](const auto& slab) {
    const bool gone = slab.second.expired();
    if (gone) link_->Send(Lane::kCompute, ReleaseSlab{slab.first}, -1);
    return gone;
  });
}

HostPlace ModelWorker::Share(const Block& block, int64_t offset, int64_t bytes) {
  Slab& slab = *block.slab;
  slab.used = true;
  if (mapped_.emplace(slab.id, block.slab).second) {
    link_->Send(Lane::kCompute, MapSlab{slab.id, slab.bytes}, slab.fd.get());
  }
  return {slab.id, block.offset + offset, bytes};
}

void ModelWorker::Ask(const WorkerRequest& request, OnAnswer on_answer) {
  if (self_ == nullptr) return on_answer({StageDone::Outcome::kFatal, ending_});
  on_answer_ = std::move(on_answer);
  silent_seconds_ = 0;
  link_->Send(Lane::kCompute, request, -1);
}

void ModelWorker::Stop() {
  stopping_ = true;
  for (OnTurn& on_turn : std::exchange(waiting_, {})) on_turn(false);
  if (!in_turn_) Kill();
}

void ModelWorker::Kill() {
  stopping_ = true;
  // Once it has been reaped, its id may be another's.
  if (self_ != nullptr) link_->Kill();
}

void ModelWorker::Supervise(int64_t hang_seconds) {
  if (on_answer_ == nullptr || silent_seconds_++ != hang_seconds) return;
  ending_ = absl::StrCat("its worker hung for ", hang_seconds, " s (ten times --hang-timeout)");
  LogWarning(absl::StrCat("model worker ", pid(), ": ", ending_));
  Kill();
}

void ModelWorker::OnExit(const std::string& ending) {
  const std::shared_ptr<ModelWorker> self = std::move(self_);
  if (ending_.empty()) ending_ = absl::StrCat("its worker ", ending);
  if (!stopping_) LogWarning(absl::StrCat("model worker ", pid(), " ", ending));
  reservation_ = nullptr;
  Stop();
  if (on_answer_ != nullptr) std::exchange(on_answer_, {})({StageDone::Outcome::kFatal, ending_});
}

}  // namespace gpuyard::server
