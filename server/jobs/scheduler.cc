#include "server/jobs/scheduler.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/base/shutting_down.h"
#include "server/jobs/job_memory.h"
#include "server/jobs/job_models.h"
#include "server/jobs/job_ways.h"
#include "server/jobs/model_calls.h"
#include "server/jobs/one_call.h"
#include "server/jobs/rounds.h"
#include "server/jobs/stage_error.h"
#include "server/jobs/tensor_storage.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kMaintenancePeriod{1};
// Keeps planning a waiting job again and again to a small share of a core.
constexpr std::chrono::milliseconds kPausePerNode{1};
constexpr int32_t kMaxMemoryFailures = 3;
// Time for a reading of the GPU to show the program that took its memory.
constexpr std::chrono::seconds kReadingPause{1};
// Between two parts of a long review, in which the loop hears from its workers.
constexpr std::chrono::milliseconds kReviewPause{1};
// A job that was running each time is taken to kill workers. Those behind it get more chances.
constexpr int32_t kMaxWorkersLostRunning = 3;
constexpr int32_t kMaxWorkersLost = 20;
// A job that has done more than this is paused for a lease instead of starting again elsewhere.
constexpr double kMostSecondsLost = 5;
// A shorter wait for a turn is not worth a message.
constexpr double kNoticeableSeconds = 0.25;

struct Unobserved final : JobObserver {
  void OnFinished(absl::StatusOr<JobResult> /*result*/) override {}
};

std::string TurnText(const Machine& machine, int32_t device) {
  return absl::StrCat("waiting for its turn on ", machine.devices[device].name);
}

}  // namespace

Scheduler::Scheduler(Executor& executor, Pool& pool, const Options& options)
    : executor_(executor),
      pool_(pool),
      hang_timeout_(options.hang_timeout),
      residents_(executor, options.id_prefix, options.tensor_grace),
      costs_(executor, pool, options.costs_folder),
      machine_(*costs_.machine()),
      workload_(machine_.devices.size()),
      mover_(executor, pool, residents_, jobs_, machine_, [this] { ReviewSoon(); }),
      gate_(executor, pool, costs_, workload_, mover_, jobs_,
            {.on_changed =
                 [this] {
                   for (const auto& [id, job] : jobs_) job->outdated = true;
                   ReviewSoon();
                   on_gpus_changed_();
                 },
             .evict = std::bind_front(&Scheduler::Evict, this)}),
      planner_(
          executor, [this](const auto& barred) { return gate_.CurrentMachine(barred); }, workload_),
      plan_finder_(planner_, pool, mover_, machine_),
      admission_(executor, pool, gate_, mover_, jobs_, machine_,
                 {.admit = std::bind_front(&Scheduler::Admit, this),
                  .replan = std::bind_front(&Scheduler::PlanJob, this),
                  .refuse = std::bind_front(&Scheduler::Refuse, this)}),
      dispatcher_(executor, pool, costs_, workload_, machine_, options.nonce_seed,
                  {.on_done = std::bind_front(&Scheduler::OnRan, this),
                   .on_failed = std::bind_front(&Scheduler::OnStageFailed, this),
                   .on_piece_downloaded = std::bind_front(&Scheduler::OnPieceDownloaded, this)}) {
  pool_.SetOnMemoryFreed([this] { ReviewSoon(); });
  executor_.PostAfter(kMaintenancePeriod, [this] { Maintain(); });
}

void Scheduler::SetModels(ModelStore& models) {
  models_ = &models;
  mover_.SetCaches(models);
}

void Scheduler::Submit(uint64_t id, JobRequest request, std::shared_ptr<JobObserver> observer) {
  if (shutting_down_) {
    on_job_finished_(id);
    return observer->OnFinished(ShuttingDown());
  }
  const auto job =
      std::make_shared<Job>(id, std::move(request), std::move(observer), executor_.Now());
  jobs_.emplace(id, job);
  const absl::Status bound = BindInputs(*job, residents_, machine_);
  if (!bound.ok()) return Finish(job, bound);
  job->request.graph->model_calls.empty() ? PlanJob(job) : PlanWithModels(job);
}

void Scheduler::PlanWithModels(const JobRef& job) {
  BeginModels(job, *models_, CurrentMachine(), [this, job](const absl::Status& status) {
    status.ok() ? PlanJob(job) : Finish(job, status);
  });
}

void Scheduler::FeedPartArrived(uint64_t id, int32_t feed, int64_t first_bytes) {
  const auto found = jobs_.find(id);
  if (found != jobs_.end()) dispatcher_.FeedPartArrived(JobRef(found->second), feed, first_bytes);
}

void Scheduler::FeedArrived(uint64_t id, int32_t feed) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  const JobRef job = found->second;
  dispatcher_.FeedArrived(job, feed);
  PlanAgainIfUploaded(job);
}

void Scheduler::Cancel(uint64_t id, const absl::Status& cause) {
  const auto found = jobs_.find(id);
  if (found != jobs_.end()) return Finish(JobRef(found->second), cause);
  if (holder_ != nullptr) holder_->CancelHeld(id, cause);
}

void Scheduler::PlanOnly(JobRequest request, Planner::Answer answer) {
  const auto job = std::make_shared<Job>(0, std::move(request), std::make_shared<Unobserved>());
  job->barred_gpus = gate_.BarredGpus(job->request);
  const absl::Status bound = BindInputs(*job, residents_, CurrentMachine());
  if (!bound.ok()) return answer(bound);
  if (job->request.graph->model_calls.empty()) return plan_finder_.Find(job, std::move(answer));
  PlanOnlyWithModels(job, std::move(answer));
}

void Scheduler::PlanOnlyWithModels(const JobRef& job, Planner::Answer answer) {
  BeginModels(job, *models_, CurrentMachine(),
              [this, job, answer = std::move(answer)](const absl::Status& status) mutable {
                if (status.ok()) return PlanRounds(job, std::move(answer));
                EndModels(*job);
                answer(status);
              });
}

std::vector<JobRecord> Scheduler::ActiveJobs() const {
  std::unordered_map<uint64_t, std::pair<int32_t, std::string>> waits;
  for (const JobRef& job : admission_.InOrder()) {
    waits.try_emplace(job->id, static_cast<int32_t>(waits.size()) + 1, admission_.Describe(*job));
  }
  for (const auto& [job, device, position] : dispatcher_.ListQueued()) {
    waits.try_emplace(job->id, position, TurnText(machine_, device));
  }
  std::vector<JobRecord> records;
  records.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) {
    JobRecord& record = records.emplace_back(RecordOf(*job, executor_.Now()));
    if (const auto wait = waits.find(id); wait != waits.end()) {
      std::tie(record.queue_position, record.waiting_for) = std::move(wait->second);
    } else if (job->state == Job::State::kPlanning) {
      record.waiting_for = admission_.Describe(*job);
    } else {
      record.state = JobRecord::State::kRunning;
    }
  }
  if (holder_ != nullptr) holder_->ListHeld(records);
  return records;
}

bool Scheduler::Publish(const JobRecord& ended, JobObserver& observer) {
  // A job that is sent again to RunStream counts there.
  const bool counts = !observer.TakeRecord(ended) &&
                      (ended.status.ok() || ErrorReason(ended.status) != "USE_STREAM");
  if (counts) {
    for (const auto& on_ended : on_job_ended_) on_ended(ended);
  }
  on_job_finished_(ended.id);
  return counts;
}

void Scheduler::RefuseWaiting() {
  for (const JobRef& job : admission_.InOrder()) {
    if (!job->admission.has_value()) Cancel(job->id, ShuttingDown());
  }
}

void Scheduler::Shutdown() {
  shutting_down_ = true;
  while (!jobs_.empty()) Cancel(jobs_.begin()->first, ShuttingDown());
}

void Scheduler::PlanRounds(const JobRef& job, Planner::Answer answer) {
  SupplyModels(*job, *gate_.CurrentMachine(job->barred_gpus), workload_.backlog());
  plan_finder_.Find(job, [this, job, answer = std::move(answer)](auto planned) mutable {
    absl::Status status = planned.status();
    if (!status.ok() && TryOtherWay(*job, status))
      return PlanOnlyWithModels(job, std::move(answer));
    if (status.ok()) job->planned = *std::move(planned);
    const bool goes_on = status.ok() ? !IsInLastRound(*job) && (status = ForeseeRound(*job)).ok()
                                     : BecomeFrugal(*job, status);
    if (goes_on) {
      return executor_.Post([this, job, answer = std::move(answer)]() mutable {
        PlanRounds(job, std::move(answer));
      });
    }
    EndModels(*job);
    if (!status.ok()) return answer(status);
    JobResult result{.planned = job->planned};
    JoinRounds(*job, result);
    answer(std::move(result.planned));
  });
}

void Scheduler::PlanJob(const JobRef& job) {
  job->state = Job::State::kPlanning;
  job->stale = job->outdated = false;
  job->planned_at = executor_.Now();
  job->barred_gpus = gate_.BarredGpus(job->request);
  workload_.Remove(*job);
  if (MustChangeWay(*job)) return PlanWithModels(job);
  if (job->models != nullptr)
    SupplyModels(*job, *gate_.CurrentMachine(job->barred_gpus), workload_.backlog());
  if (LoadInputs(job)) return;
  if (const absl::Status kept = CheckInputsKept(*job, machine_); !kept.ok()) {
    return Finish(job, kept);
  }
  plan_finder_.Find(
      job, [this, job](absl::StatusOr<PlannedJob> planned) { OnPlanned(job, std::move(planned)); });
}

bool Scheduler::LoadInputs(const JobRef& job) {
  for (const auto& [feed, tensor] : InputsToLoad(*job, residents_)) {
    ++job->inputs_loading;
    residents_.storage()->Load(tensor, [this, job, feed](const absl::StatusOr<Job::Feed>& loaded) {
      if (job->finished()) return;
      const Graph& graph = *job->request.graph;
      if (!loaded.ok()) return Finish(job, graph.Blame(graph.feeds[feed].node, loaded.status()));
      job->feeds[feed] = *loaded;
      if (--job->inputs_loading == 0) PlanJob(job);
    });
  }
  return job->inputs_loading > 0;
}

void Scheduler::OnPlanned(const JobRef& job, absl::StatusOr<PlannedJob> planned) {
  if (job->finished()) return;
  // Its inputs have moved meanwhile, perhaps, and the plan says where they are.
  if (job->stale) return PlanJob(job);
  if (job->models != nullptr) {
    job->models->planning_seconds += ToSeconds(executor_.Now() - job->planned_at);
  }
  absl::Status status = planned.status();
  if (status.ok()) status = CheckFitsOneCall(job->request, *planned);
  if (!status.ok()) return Refuse(job, status);
  job->planned = *std::move(planned);
  if (ReplicasChanged(*job, machine_)) return PlanJob(job);
  status = CheckRoomToKeep(*job, residents_);
  if (!status.ok()) return Finish(job, status);
  job->state = Job::State::kWaiting;
  job->needs.clear();
  for (const Plan::MemoryUse& use : job->plan().memory) job->needs.push_back(use.bytes);
  workload_.Add(*job);
  if (admission_.Offer(job)) ReviewSoon();
}

void Scheduler::Refuse(const JobRef& job, const absl::Status& cause) {
  // What a replica reserves is a guess. Once the other program is on the ledger, the next plan
  // guesses less, or waits for that program.
  if (CallsWholeModels(*job) && job->refused_memory != kNone && cause == job->refusal) {
    job->refused_memory = kNone;
    return executor_.PostAfter(kReadingPause, [this, job] {
      if (!job->finished()) PlanJob(job);
    });
  }
  const bool tries_again =
      ErrorReason(cause) != "USE_STREAM" && (TryOtherWay(*job, cause) || BecomeFrugal(*job, cause));
  tries_again ? PlanJob(job) : Finish(job, cause);
}

void Scheduler::Admit(const JobRef& job) {
  job->wait = {};
  job->announced_position = 0;
  if (job->is_parked()) {
    job->state = Job::State::kHalted;
    return mover_.Unpark(job, [this, job](const absl::Status& status) {
      if (job->finished()) return;
      status.ok() ? dispatcher_.Resume(job) : Finish(job, status);
      ReviewSoon();
    });
  }
  const absl::StatusOr<std::vector<HostBytes>> streamed = ReserveAndLoad(*job, pool_);
  if (!streamed.ok()) return Finish(job, streamed.status());
  if (!job->admission.has_value()) {
    job->admission = executor_.Now();
    job->planned.predicted_seconds += costs_.FirstTouchSeconds(job->plan(), job->attempt.slots);
    job->observer->OnAdmitted(*streamed);
  }
  if (job->models != nullptr) {
    const absl::Status taken = TakeReplicas(*job, machine_);
    if (!taken.ok()) return Finish(job, taken);
    LoadWeights(job, *streamed, [this, id = job->id](int32_t feed) { FeedArrived(id, feed); });
  }
  dispatcher_.Start(job);
  // Finding its place means listing the queues, so in a crowd that is left to Maintain.
  if (!job->attempt.begun && job->planned.predicted_seconds > kNoticeableSeconds &&
      job_count() <= Admission::kLongQueue) {
    AnnounceTurns(job.get());
  }
}

void Scheduler::OnRan(const JobRef& job) {
  if (job->models != nullptr) KeepWeights(*job);
  if (IsInLastRound(*job)) {
    // A named model may be a graph that calls no ONNX model.
    if (job->models != nullptr && !job->models->uses.empty()) LearnFromJob(*job);
    return Finish(job, absl::OkStatus());
  }
  EndRound(*job, machine_);
  // A job that made way for a lease has let go of its inputs.
  if (!std::exchange(job->restartable, true)) {
    const absl::Status bound = BindInputs(*job, residents_, machine_);
    if (!bound.ok()) return Finish(job, bound);
  }
  PlanJob(job);
}

void Scheduler::OnPieceDownloaded(const JobRef& job, const Stage& stage) {
  if (const BlockRef segment = HandOverPart(*job, stage)) {
    handed_.Add(job->request.caller.session, segment, executor_.Now());
  }
}

void Scheduler::OnStageFailed(const JobRef& job, const Stage& stage, const StageDone& done) {
  if (done.outcome == StageDone::Outcome::kFatal) return OnWorkerLost(job, stage, done);
  if (stage.call != kNone && done.outcome == StageDone::Outcome::kFailed) {
    const absl::Status failure = CallFailure(*job, stage);
    return failure.ok() ? Restart(job, "") : Fail(job, failure);
  }
  const absl::Status error = StageError(job->plan(), stage, done, *gate_.CurrentMachine());
  const std::string& device = machine_.devices[stage.device].name;
  // Each refusal takes a link out of the plans, so there is an end to them.
  if (job->restartable && done.outcome == StageDone::Outcome::kNoPeerAccess) {
    return Restart(job, absl::StrCat("the job started again with copies through the host, as ",
                                     device, " could not read another GPU's memory"));
  }
  if (!job->restartable || done.outcome != StageDone::Outcome::kOutOfMemory ||
      !machine_.devices[stage.device].is_gpu || ++job->failures > kMaxMemoryFailures) {
    return Fail(job, error);
  }
  // Our own cache may be all that stands in the way.
  Ledger& ledger = pool_.LedgerOf(stage.device);
  const int64_t cached = ledger.cached();
  ledger.ReleaseIdleSince(executor_.Now());
  if (ledger.cached() == cached || CallsWholeModels(*job)) {
    job->refused_memory = machine_.MemoryOf(stage.device);
    job->refusal = error;
  }
  Restart(job,
          absl::StrCat("the job was placed again, as another program took memory on ", device));
}

void Scheduler::OnWorkerLost(const JobRef& job, const Stage& stage, const StageDone& done) {
  const std::string& device = machine_.devices[stage.device].name;
  job->workers_lost_running += done.suspect ? 1 : 0;
  if (++job->workers_lost >= kMaxWorkersLost ||
      job->workers_lost_running >= kMaxWorkersLostRunning) {
    return Fail(job, StageError(job->plan(), stage, done, machine_));
  }
  if (!job->restartable) return Finish(job, InputsLost(device, done.message));
  // Replicas come and go, which is no news to a call that had yet to start.
  if (stage.call != kNone && !done.suspect) return Restart(job, "");
  LogInfo("job placed again",
          {{"user", job->request.caller.user}, {"device", device}, {"cause", done.message}});
  Restart(job, absl::StrCat("the job was placed again, as ", device, " failed: ", done.message));
}

void Scheduler::Fail(const JobRef& job, const absl::Status& cause) {
  if (!TryOtherWay(*job, cause)) return Finish(job, cause);
  job->failures = job->workers_lost = job->workers_lost_running = 0;
  Restart(job, "");
}

int64_t Scheduler::Evict(const JobRef& job, int32_t gpu) {
  // A call may need the job to start again, which it cannot do once it has been paused.
  const bool has_calls = HasCallsLeft(*job);
  if (has_calls) CancelCalls(*job);
  if (!has_calls && mover_.LeaveIfDoneWith(*job, gpu)) return 0;
  const std::string_view aim =
      gate_.IsStopping(gpu) ? "to stop a cancelled job on " : "to make way for a lease of ";
  const bool may_fit_elsewhere =
      job->plan().has_choices && job->attempt.seconds_done < kMostSecondsLost &&
      std::ranges::any_of(
          gate_.CurrentMachine(gate_.BarredGpus(job->request))->devices,
          [&](const DeviceModel& it) { return it.is_gpu && it.index != gpu && it.takes_jobs(); });
  if (job->restartable && (has_calls || may_fit_elsewhere || !job->attempt.begun)) {
    Restart(job, absl::StrCat("the job was placed again, ", aim, machine_.devices[gpu].name));
    return 0;
  }
  // With no room to park it, it runs on.
  const int64_t bytes = Mover::BytesToPark(*job);
  if (bytes > pool_.host_ledger().available()) return bytes;
  dispatcher_.Halt(job, [this, job, aim] { Park(job, aim); });
  return 0;
}

void Scheduler::Park(const JobRef& job, std::string_view aim) {
  if (Mover::BytesToPark(*job) > pool_.host_ledger().available()) return dispatcher_.Resume(job);
  mover_.Park(job, [this, job, aim](const absl::Status& status) {
    if (job->finished()) return;
    if (!status.ok()) return Finish(job, status);
    job->Warn(absl::StrCat("the job was paused, ", aim, "one of its GPUs"));
    job->state = Job::State::kWaiting;
    if (admission_.Offer(job)) ReviewSoon();
  });
}

void Scheduler::Restart(const JobRef& job, std::string warning) {
  if (!warning.empty()) job->Warn(std::move(warning));
  job->attempt.abandoned = true;
  dispatcher_.Halt(job, [this, job] {
    if (job->models != nullptr) ReleaseReplicas(*job);
    for (size_t i = 0; i < job->attempt.slots.size(); ++i) {
      BlockRef& block = job->attempt.slots[i];
      if (job->plan().slots[i].memory == kHostMemory || block == nullptr) continue;
      // The driver may never have given it.
      if (job->plan().slots[i].kind != Slot::Kind::kFeed) block->slab->worth_caching = false;
      block = nullptr;
    }
    job->state = Job::State::kPlanning;
    PlanAgainIfUploaded(job);
    ReviewSoon();
  });
}

void Scheduler::PlanAgainIfUploaded(const JobRef& job) {
  if (job->finished() || !job->attempt.abandoned || job->state != Job::State::kPlanning ||
      job->feeds_left > 0) {
    return;
  }
  KeepUploads(*job, machine_);
  job->attempt = {};
  PlanJob(job);
}

void Scheduler::Finish(const JobRef& job, const absl::Status& status) {
  const std::shared_ptr<JobObserver> observer = std::exchange(job->observer, nullptr);
  jobs_.erase(job->id);
  dispatcher_.Withdraw(*job);
  admission_.Withdraw(job);
  workload_.Remove(*job);
  if (job->models != nullptr) EndModels(*job);
  // Those behind it may go now, or may have lost their memory to a tensor that it kept.
  ReviewSoon();
  absl::StatusOr<JobResult> result = status.ok() ? CollectOutputs(*job, residents_) : status;
  if (result.ok() && job->models != nullptr) {
    JoinRounds(*job, *result);
    job->planned = result->planned;
  }
  JobRecord record = RecordOf(*job, executor_.Now());
  record.state = JobRecord::State::kEnded;
  record.status = result.status();
  if (result.ok()) {
    result->wait_seconds = record.wait_seconds;
    result->run_seconds = record.run_seconds;
    for (const JobResult::Output& output : result->outputs) {
      if (output.segment == 0) continue;
      handed_.Add(job->request.caller.session, output.data.block, executor_.Now());
    }
    mover_.NoteMissed(*job);
  } else {
    // Memory is cached for the next job like this one, which is now less likely to come.
    for (const BlockRef& block : job->attempt.slots) {
      if (block != nullptr) block->slab->worth_caching = false;
    }
  }
  const JobResult* const made = result.ok() ? &*result : nullptr;
  if (Publish(record, *observer)) {
    if (reporter_ != nullptr) reporter_(*job, record, made);
  } else if (reporter_ != nullptr && holder_ != nullptr) {
    for (const JobRecord& call : holder_->EndingWith(record)) reporter_(*job, call, made);
  }
  observer->OnFinished(std::move(result));
}

// Posted, since admitting a job may finish others while the queue is being walked.
void Scheduler::ReviewSoon() {
  if ((admission_.empty() && !gate_.is_clearing()) || std::exchange(review_posted_, true)) return;
  const auto review = [this] {
    review_posted_ = false;
    Review(/*announce_all=*/false);
  };
  admission_.is_behind() ? executor_.PostAfter(kReviewPause, review) : executor_.Post(review);
}

void Scheduler::Review(bool announce_all) {
  gate_.Clear();
  admission_.Review(announce_all);
  if (admission_.is_behind()) ReviewSoon();
}

void Scheduler::AnnounceTurns(const Job* only) {
  for (const auto& [job, device, position] : dispatcher_.ListQueued()) {
    if (only != nullptr && job.get() != only) continue;
    if (std::exchange(job->announced_position, position) == position) continue;
    job->observer->OnWaiting(position, TurnText(machine_, device));
  }
}

// Predictions err, so one GPU may run dry while jobs wait for another's memory.
void Scheduler::ReplanForIdleGpus() {
  int32_t idle = 0;
  for (int32_t gpu = 0; gpu < machine_.first_cpu(); ++gpu) {
    const bool usable = machine_.devices[gpu].fault.empty() && gate_.WithheldCause(gpu).empty();
    if (usable && workload_.job_counts()[gpu] == 0) ++idle;
  }
  if (idle == 0) return;
  for (const JobRef& job : admission_.InOrder()) {
    if (job->state != Job::State::kWaiting || job->wait.kind == Wait::Kind::kWithheldGpu) continue;
    const auto pause = kPausePerNode * std::ssize(job->request.graph->nodes);
    if (job->plan().has_choices && executor_.Now() > job->planned_at + pause && idle-- > 0) {
      job->outdated = true;
    }
  }
}

void Scheduler::Maintain() {
  handed_.AbandonUnreleased(admission_.IsWanted(kHostMemory) || gate_.lacking_host_bytes() > 0,
                            executor_.Now());
  residents_.FreeExpired();
  pool_.ReleaseIdle();
  pool_.Supervise(hang_timeout_.count());
  gate_.health().Maintain();
  ReplanForIdleGpus();
  Review(/*announce_all=*/true);
  AnnounceTurns(nullptr);
  mover_.BringHome([this](int32_t gpu, int64_t bytes) {
    return gate_.WithheldCause(gpu).empty() && !admission_.IsWanted(machine_.MemoryOf(gpu)) &&
           bytes <= pool_.LedgerOf(gpu).available();
  });
  executor_.PostAfter(kMaintenancePeriod, [this] { Maintain(); });
}

}  // namespace gpuyard::server
