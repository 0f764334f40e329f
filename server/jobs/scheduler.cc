#include "server/jobs/scheduler.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <unordered_set>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/jobs/job_memory.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kMaintenancePeriod{1};

absl::Status ShuttingDown() {
  return MakeError(absl::StatusCode::kUnavailable, "SHUTTING_DOWN", "the server is shutting down");
}

absl::Status CheckFitsOneCall(const JobRequest& request, const PlannedJob& planned) {
  const Plan& plan = *planned.plan;
  const Program& program = *plan.program;
  int64_t returned_bytes = 0;
  std::unordered_set<int32_t> segments;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const int32_t slot = plan.outputs[i].slot;
    if (plan.slots[slot].kind != Slot::Kind::kShared || !segments.insert(slot).second) {
      returned_bytes += program.tasks[program.outputs[i]].bytes;
    }
  }
  for (const KeepRequest& keep : request.keep) {
    returned_bytes -= program.tasks[program.outputs[keep.output]].bytes;
  }
  const bool too_large = returned_bytes > request.max_returned_bytes;
  if (!too_large && planned.predicted_seconds <= request.max_seconds) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "USE_STREAM",
      absl::StrCat(too_large ? absl::StrCat("the outputs take ", BytesText(returned_bytes))
                             : "the job is not quick",
                   "; send it to RunStream"));
}

}  // namespace

Scheduler::Scheduler(Executor& executor, Pool& pool, const Options& options)
    : executor_(executor),
      pool_(pool),
      residents_(executor, options.id_prefix, options.tensor_grace),
      costs_(executor, pool, options.costs_folder),
      machine_(*costs_.machine()),
      dispatcher_(pool, machine_, options.nonce_seed,
                  [this](const auto& job, const absl::Status& status) { Finish(job, status); }),
      planner_(executor, machine_, dispatcher_.backlog()) {
  pool_.SetOnMemoryFreed([this] { RetryAdmissionSoon(); });
  executor_.PostAfter(kMaintenancePeriod, [this] { Maintain(); });
}

void Scheduler::Submit(uint64_t id, JobRequest request, std::shared_ptr<JobObserver> observer) {
  if (shutting_down_) return observer->OnFinished(ShuttingDown());
  const auto job =
      std::make_shared<Job>(id, std::move(request), std::move(observer), executor_.Now());
  jobs_.emplace(id, job);
  PlanJob(job, {});
}

void Scheduler::PlanJob(const std::shared_ptr<Job>& job, std::vector<int64_t> occupied) {
  absl::StatusOr<Planner::Question> question = BindInputs(*job, residents_, machine());
  if (!question.ok()) return Finish(job, question.status());
  (void)occupied;
  planner_.Ask(*std::move(question), [this, job](absl::StatusOr<PlannedJob> planned) {
    OnPlanned(job, std::move(planned));
  });
}

void Scheduler::FeedArrived(uint64_t id, int32_t feed) {
  if (const auto found = jobs_.find(id); found != jobs_.end()) {
    dispatcher_.FeedArrived(std::shared_ptr(found->second), feed);
  }
}

void Scheduler::Cancel(uint64_t id, const absl::Status& cause) {
  if (const auto found = jobs_.find(id); found != jobs_.end()) {
    Finish(std::shared_ptr(found->second), cause);
  }
}

void Scheduler::PlanOnly(JobRequest request, Planner::Answer answer) {
  Job job{.request = std::move(request)};
  absl::StatusOr<Planner::Question> question = BindInputs(job, residents_, machine());
  if (!question.ok()) return answer(question.status());
  planner_.Ask(*std::move(question), std::move(answer));
}

void Scheduler::Shutdown() {
  shutting_down_ = true;
  while (!jobs_.empty()) Cancel(jobs_.begin()->first, ShuttingDown());
}

void Scheduler::OnPlanned(const std::shared_ptr<Job>& job, absl::StatusOr<PlannedJob> planned) {
  if (job->finished()) return;
  if (planned.ok()) {
    planned->predicted_seconds += static_cast<double>(job->request.repeat - 1) *
                                  (planned->plan->predicted_seconds + kHandOverSeconds);
  }
  const absl::Status status =
      planned.ok() ? CheckFitsOneCall(job->request, *planned) : planned.status();
  if (!status.ok()) return Finish(job, status);
  job->planned = *std::move(planned);
  dispatcher_.Expect(*job);
  waiting_.push_back(job);
  AdmitWaiting();
}

// In order of arrival. A job passes an earlier one only if it needs none of the memory that the
// earlier one lacks, so that large jobs do not starve.
void Scheduler::AdmitWaiting() {
  std::vector<bool> promised(machine().capacity.size());
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const std::shared_ptr<Job> job = *next++;
    const int32_t memory = FindShortage(*job, promised);
    if (memory == kNone) {
      waiting_.erase(std::prev(next));
      Admit(job);
      continue;
    }
    const Plan::MemoryUse& use = job->plan().memory[memory];
    if (!promised[memory]) {
      if (use.bytes > machine_.capacity[memory] - HeldIndefinitely(memory)) {
        ReplanOrRefuse(job, memory);
        continue;
      }
      // If no job is running, a slow client holds the memory, and need not hold up everyone.
      promised[memory] = jobs_.size() > waiting_.size();
    }
    if (std::exchange(job->waiting_for, memory) != memory) {
      job->observer->OnWaiting(1, absl::StrCat("waiting for ", BytesText(use.bytes), " of ",
                                               machine().MemoryName(memory), " memory"));
    }
  }
}

int32_t Scheduler::FindShortage(const Job& job, const std::vector<bool>& promised) {
  for (int32_t memory = 0; memory < std::ssize(promised); ++memory) {
    const int64_t bytes = job.plan().memory[memory].bytes;
    if (bytes > 0 && (promised[memory] || bytes > LedgerOfMemory(pool_, memory).available())) {
      return memory;
    }
  }
  return kNone;
}

int64_t Scheduler::HeldIndefinitely(int32_t memory) const {
  std::unordered_set<const Block*> counted;
  int64_t bytes = 0;
  const auto count = [&](const BlockRef& block, int32_t its_memory) {
    if (its_memory == memory && !block->slab->lost && counted.insert(block.get()).second) {
      bytes += block->bytes;
    }
  };
  residents_.ForEach([&](const Resident& it) { count(it.block, machine().MemoryOf(it.device)); });
  for (const std::shared_ptr<Job>& job : waiting_) {
    for (const Slot& slot : job->plan().slots) {
      if (slot.kind == Slot::Kind::kFeed) count(job->feed_blocks[slot.feed], slot.memory);
    }
  }
  return bytes;
}

void Scheduler::ReplanOrRefuse(const std::shared_ptr<Job>& job, int32_t memory) {
  std::vector<int64_t> occupied(machine_.capacity.size());
  for (int32_t i = 0; i < std::ssize(occupied); ++i) occupied[i] = HeldIndefinitely(i);
  const Plan& plan = job->plan();
  if (!plan.has_choices || std::exchange(job->replanned, true)) {
    return Finish(job, OutOfMemory(*plan.program, machine_, memory, plan.memory[memory],
                                   machine_.capacity[memory] - occupied[memory],
                                   "beside resident tensors and the inputs of waiting jobs; free "
                                   "some tensors, or send fewer jobs at once"));
  }
  waiting_.remove(job);
  dispatcher_.Withdraw(*job);
  executor_.Post([this, job, occupied = std::move(occupied)] {
    if (!job->finished()) PlanJob(job, occupied);
  });
}

void Scheduler::Admit(const std::shared_ptr<Job>& job) {
  job->admission = executor_.Now();
  const absl::StatusOr<std::vector<HostBytes>> streamed = ReserveAndLoad(*job, pool_);
  if (!streamed.ok()) return Finish(job, streamed.status());
  job->observer->OnAdmitted(*streamed);
  dispatcher_.Start(job);
}

void Scheduler::Finish(const std::shared_ptr<Job>& job, const absl::Status& status) {
  const std::shared_ptr<JobObserver> observer = std::exchange(job->observer, nullptr);
  jobs_.erase(job->id);
  dispatcher_.Withdraw(*job);
  if (job->slots.empty() && job->planned.plan != nullptr) waiting_.remove(job);
  // Those behind it may go now, or may have lost their memory to a tensor that it kept.
  RetryAdmissionSoon();
  if (!status.ok()) {
    // Memory is cached for the next job like this one, which is now less likely to come.
    for (const BlockRef& block : job->slots) {
      if (block != nullptr) block->slab->worth_caching = false;
    }
    return observer->OnFinished(status);
  }
  absl::StatusOr<JobResult> result = CollectOutputs(*job, residents_);
  if (result.ok()) {
    result->wait_seconds = ToSeconds(job->admission - job->arrival);
    result->run_seconds = ToSeconds(executor_.Now() - job->admission);
    for (const JobResult::Output& output : result->outputs) {
      if (output.segment == 0) continue;
      handed_.push_back({executor_.Now(), job->request.caller.session, output.data.block});
    }
  }
  observer->OnFinished(std::move(result));
}

// Posted, since admitting a job may finish others while the queue is being walked.
void Scheduler::RetryAdmissionSoon() {
  if (waiting_.empty() || std::exchange(admission_posted_, true)) return;
  executor_.Post([this] {
    admission_posted_ = false;
    AdmitWaiting();
  });
}

// A client that is merely suspended keeps its outputs for long, unless other jobs need the room.
void Scheduler::AbandonUnreleasedSegments() {
  const bool needed =
      std::ranges::any_of(waiting_, [](auto& job) { return job->waiting_for == kHostMemory; });
  const Clock::time_point oldest = executor_.Now() - std::chrono::seconds(needed ? 5 : 600);
  std::erase_if(handed_, [&](const HandedSegment& handed) {
    const BlockRef block = handed.block.lock();
    if (block == nullptr || !handed.session->segments.contains(block->slab->id)) return true;
    if (handed.time > oldest) return false;
    handed.session->Abandon(block->slab->id);
    return true;
  });
}

void Scheduler::Maintain() {
  AbandonUnreleasedSegments();
  residents_.FreeExpired();
  pool_.ReleaseIdle();
  executor_.PostAfter(kMaintenancePeriod, [this] { Maintain(); });
}

}  // namespace gpuyard::server
