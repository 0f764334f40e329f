#include "server/jobs/admission.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>

#include "common/text.h"
#include "server/jobs/job_memory.h"
#include "server/jobs/model_calls.h"
#include "server/jobs/one_call.h"

namespace gpuyard::server {
namespace {

// No longer prediction is trusted, since a loop may end early.
constexpr double kFarSeconds = 60;
// Of the time that a waiting job has left to wait anyway.
constexpr double kOvertakingShare = 0.1;
// How long to expect a client to hold memory that it is filling or reading.
constexpr double kSlowClientSeconds = 10;
// Memory that a job has let go of takes a moment to come back.
constexpr std::chrono::milliseconds kReleaseTime{100};
// Those further back hear of their place once a second.
constexpr int32_t kPromptPositions = 8;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

double ChargeFor(const JobRef& job) { return std::min(job->seconds_left(), kFarSeconds); }

}  // namespace

Admission::Admission(Executor& executor, Pool& pool, const GpuGate& gate, Mover& mover,
                     const JobTable& jobs, const Machine& machine, Events events)
    : executor_(executor),
      pool_(pool),
      gate_(gate),
      mover_(mover),
      jobs_(jobs),
      machine_(machine),
      events_(std::move(events)),
      earmarked_(machine.capacity.size()),
      patience_(machine.capacity.size(), kUnbounded),
      idle_bytes_(machine.capacity.size()) {}

std::vector<JobRef> Admission::InOrder() const {
  std::vector<JobRef> order = queue_.InOrder(executor_.Now(), ChargeFor);
  // These have had their turn, and hold host memory that others may be waiting for.
  std::ranges::stable_partition(order, [](const JobRef& job) {
    return job->is_parked() || (job->models != nullptr && job->admission.has_value());
  });
  return order;
}

bool Admission::Offer(const JobRef& job) {
  if (job->queued) {
    withheld_jobs_ = 0;
    return true;
  }
  const auto [wait, overtakes] = Judge(*job);
  if (wait.kind == Wait::Kind::kNothing && !overtakes) {
    events_.admit(job);
    return false;
  }
  const bool stays_settled = wait.kind == Wait::Kind::kWithheldGpu && IsSettled();
  job->queued = true;
  job->wait = stays_settled ? wait : Wait();
  queue_.Push(job->request.caller.user, job->request.priority, job, executor_.Now());
  withheld_jobs_ = stays_settled ? withheld_jobs_ + 1 : 0;
  // The next full review corrects its place.
  if (stays_settled) Announce(job, {}, withheld_jobs_, /*announce_all=*/false);
  return !stays_settled;
}

void Admission::Withdraw(const JobRef& job) {
  if (!job->attempt.slots.empty() && !job->attempt.overtook) last_release_ = executor_.Now();
  if (job->charged_seconds > 0) {
    double measured = 0;
    for (const double seconds : job->attempt.kernel_seconds) measured += seconds;
    job->request.Charge(queue_, measured - job->charged_seconds);
  }
  if (!std::exchange(job->queued, false)) return;
  queue_.Remove(job->request.caller.user, job->request.priority, job, executor_.Now());
  if (empty()) std::ranges::fill(earmarked_, 0);
}

void Admission::Review(bool announce_all) {
  if (!announce_all && IsSettled()) return;
  withheld_jobs_ = 0;
  bool all_withheld = true;
  std::ranges::fill(earmarked_, 0);
  std::ranges::fill(patience_, kUnbounded);
  std::ranges::fill(idle_bytes_, std::nullopt);
  // A lease is not kept waiting by jobs that take the room its tensors need, if there can be room.
  const int64_t lacking = gate_.lacking_host_bytes();
  if (lacking > 0 && lacking <= machine_.capacity[kHostMemory] - IdleBytes(kHostMemory)) {
    earmarked_[kHostMemory] = lacking;
    patience_[kHostMemory] = ToSeconds(GpuGate::kGrace);
  }
  int32_t position = 0;
  int32_t changes = 0;
  for (const JobRef& job : InOrder()) {
    if (changes >= kLongQueue) break;
    if (job->queued && NeedsNewPlan(*job)) {
      ++changes;
      events_.replan(job);
    }
    if (!job->queued) continue;
    const Wait before = job->wait;
    if (job->state == Job::State::kWaiting) {
      const auto [wait, overtakes] = Judge(*job);
      job->wait = wait;
      if (job->wait.kind == Wait::Kind::kNothing) {
        job->queued = false;
        job->attempt.overtook = overtakes;
        queue_.Remove(job->request.caller.user, job->request.priority, job, executor_.Now());
        job->request.Charge(queue_, ChargeFor(job));
        job->charged_seconds += ChargeFor(job);
        ++changes;
        events_.admit(job);
        std::ranges::fill(idle_bytes_, std::nullopt);
        continue;
      }
      if (job->wait.kind == Wait::Kind::kMemory) MakeRoom(job);
      if (!job->queued) continue;
    }
    Earmark(*job);
    all_withheld = all_withheld && job->state == Job::State::kWaiting &&
                   job->wait.kind == Wait::Kind::kWithheldGpu;
    Announce(job, before, ++position, announce_all);
  }
  behind_ = changes >= kLongQueue;
  if (all_withheld && !behind_) withheld_jobs_ = position;
}

// Any change of the GPUs marks every job as outdated.
bool Admission::IsSettled() const {
  return withheld_jobs_ >= kLongQueue && !empty() && !queue_.Peek(executor_.Now())->outdated &&
         gate_.lacking_host_bytes() == 0 && earmarked_[kHostMemory] == 0;
}

bool Admission::NeedsNewPlan(const Job& job) {
  if (job.state != Job::State::kWaiting || job.is_parked()) return false;
  if (ReplicasChanged(job, machine_)) return true;
  return job.stale || (job.outdated && Judge(job).wait.kind != Wait::Kind::kNothing);
}

Admission::Verdict Admission::Judge(const Job& job) {
  for (const Slot& slot : job.plan().slots) {
    if (slot.memory == kHostMemory || (job.is_parked() && job.needs[slot.memory] == 0)) continue;
    if (!gate_.WithheldCause(Machine::GpuOf(slot.memory), job.request).empty()) {
      return {{Wait::Kind::kWithheldGpu, slot.memory}};
    }
  }
  Wait wait;
  bool overtakes = false;
  // GPUs come last and win, as their shortage is the more likely to last.
  for (int32_t memory = 0; memory < std::ssize(job.needs); ++memory) {
    const int64_t need = job.needs[memory];
    const Ledger& ledger = LedgerOfMemory(pool_, memory);
    const int64_t earmarked = job.is_parked() ? 0 : earmarked_[memory];
    if (need == 0 || need <= ledger.available() - earmarked) continue;
    if (need <= ledger.available()) {
      overtakes = true;
      if (job.seconds_left() > patience_[memory] && wait.kind == Wait::Kind::kNothing) {
        wait = {Wait::Kind::kJobsAhead, memory};
      }
      continue;
    }
    const int64_t with_inputs = need + mover_.FixedBytes(job, memory);
    const bool hopeless = with_inputs > ledger.capacity();
    if (hopeless || (with_inputs > ledger.limit() && !job.planned_around && !job.is_parked())) {
      return {{Wait::Kind::kMemory, memory}};
    }
    if (with_inputs > ledger.limit()) return {{Wait::Kind::kOutsidePrograms, memory}};
    wait = {Wait::Kind::kMemory, memory};
  }
  return {wait, overtakes};
}

void Admission::MakeRoom(const JobRef& job) {
  const int32_t memory = job->wait.memory;
  const Ledger& ledger = LedgerOfMemory(pool_, memory);
  const int64_t need = job->needs[memory];
  const int64_t inputs = mover_.FixedBytes(*job, memory);
  if (need + inputs <= ledger.limit() && EvictCaches(memory, need)) return;
  int64_t excess = need + IdleBytes(memory) - ledger.limit();
  if (excess <= 0) excess = mover_.Compact(memory, need);
  // Otherwise that, or the jobs that are running, will free enough.
  if (excess <= 0) return;
  // A new plan would count on the gaps between the tensors too.
  const bool may_fit_around = need + IdleBytes(memory) > ledger.limit();
  if (may_fit_around && !job->planned_around && !job->is_parked()) return events_.replan(job);
  if (need + inputs > ledger.capacity()) {
    return Refuse(job, memory, ledger.capacity() - inputs,
                  "beside its own inputs and any models that are kept loaded; use smaller tensors, "
                  "or spread them over more devices");
  }
  const auto refuse = [&](std::string_view more) {
    Refuse(job, memory, need - excess,
           absl::StrCat("beside resident tensors and the inputs of waiting jobs", more,
                        "; free some tensors, or send fewer jobs at once"));
  };
  if (memory == kHostMemory) return refuse("");
  const int32_t gpu = Machine::GpuOf(memory);
  // Moving tensors for a job far back would only take them from those ahead of it.
  if (earmarked_[memory] > 0 || mover_.IsMovingTensorsOf(gpu)) return;
  const int64_t host_room = machine_.capacity[kHostMemory] - IdleBytes(kHostMemory);
  const int64_t lacking =
      excess + job->needs[kHostMemory] > host_room ? excess : mover_.Spill(gpu, excess, job.get());
  if (lacking == 0) return;
  if (lacking + job->needs[kHostMemory] <= host_room) {
    earmarked_[kHostMemory] += lacking;
    patience_[kHostMemory] = std::min(patience_[kHostMemory], ToSeconds(GpuGate::kGrace));
  } else if (!job->is_parked()) {
    refuse(", which the host has no room for");
  }
}

// Caches that are in use go only if the end of the running jobs would not be enough.
bool Admission::EvictCaches(int32_t memory, int64_t need) {
  const Ledger& ledger = LedgerOfMemory(pool_, memory);
  if (mover_.EvictCaches(memory, need - ledger.available(), Caches::Urgency::kIdle)) return true;
  const int64_t excess = need + mover_.IdleBytes(memory, /*all_caches=*/true) - ledger.limit();
  return excess > 0 && mover_.EvictCaches(memory, excess, Caches::Urgency::kBusyToo);
}

// A job that waits for something outside the server holds up no one.
void Admission::Earmark(const Job& job) {
  if (job.wait.kind != Wait::Kind::kMemory && job.wait.kind != Wait::Kind::kJobsAhead) return;
  const bool first = earmarked_[job.wait.memory] == 0;
  const double patience = first ? PatienceOf(job, job.wait.memory) : patience_[job.wait.memory];
  for (int32_t memory = 0; memory < std::ssize(job.needs); ++memory) {
    if (job.needs[memory] == 0) continue;
    earmarked_[memory] += job.needs[memory];
    patience_[memory] = std::min(patience_[memory], patience);
  }
}

// Short jobs may go ahead only while the first would have to wait even without them.
double Admission::PatienceOf(const Job& first, int32_t memory) {
  const Ledger& ledger = LedgerOfMemory(pool_, memory);
  if (first.needs[memory] <= ledger.available() + ledger.taken_out_of_turn()) return 0;
  std::optional<double> longest;
  for (const auto& [id, job] : jobs_) {
    if (job->state != Job::State::kRunning || job->attempt.overtook || job->needs[memory] == 0)
      continue;
    longest = std::max(
        {longest.value_or(0), job->seconds_left(), job->feeds_left > 0 ? kSlowClientSeconds : 0});
  }
  const bool client_holds_it = executor_.Now() >= last_release_ + kReleaseTime;
  const double wait = longest.value_or(client_holds_it ? kSlowClientSeconds : 0);
  return kOvertakingShare * std::min(wait, kFarSeconds);
}

int64_t Admission::IdleBytes(int32_t memory) {
  std::optional<int64_t>& bytes = idle_bytes_[memory];
  if (!bytes.has_value()) bytes = mover_.IdleBytes(memory);
  return *bytes;
}

void Admission::Refuse(const JobRef& job, int32_t memory, int64_t available,
                       std::string_view cause) {
  const Plan& plan = job->plan();
  events_.refuse(job, OutOfMemory(*plan.program, machine_, memory, plan.memory[memory],
                                  std::max<int64_t>(available, 0), cause));
  // Its inputs go with it.
  std::ranges::fill(idle_bytes_, std::nullopt);
}

void Admission::Announce(const JobRef& job, Wait before, int32_t position, bool announce_all) {
  if (job->wait.kind == Wait::Kind::kNothing) return;
  // A caller who wants only quick answers can show the wait once it has a stream.
  if (job->request.max_seconds < kUnbounded && !job->admission.has_value()) {
    return events_.refuse(job, UseStream("the job has to wait"));
  }
  const bool moved =
      position != job->announced_position && (announce_all || position <= kPromptPositions);
  if (job->wait == before && !moved) return;
  job->announced_position = position;
  job->observer->OnWaiting(position, Describe(*job));
}

std::string Admission::Describe(const Job& job) const {
  if (job.inputs_loading > 0) return "waiting for its named tensors to be loaded from the disk";
  const auto [kind, memory] = job.wait;
  if (kind == Wait::Kind::kNothing) return "waiting for its plan";
  const std::string_view name = machine_.MemoryName(memory);
  if (kind == Wait::Kind::kWithheldGpu) {
    const std::string& cause = gate_.WithheldCause(Machine::GpuOf(memory), job.request);
    return absl::StrCat("waiting for ", name, cause.empty() ? "" : ", which is ", cause);
  }
  std::string text =
      absl::StrCat("waiting for ", BytesText(job.needs[memory]), " of ", name, " memory");
  if (kind == Wait::Kind::kJobsAhead) return absl::StrCat(text, ", behind jobs that need it too");
  if (kind == Wait::Kind::kMemory) return text;
  const Ledger& ledger = LedgerOfMemory(pool_, memory);
  const std::string& users = gate_.OutsideUsers(Machine::GpuOf(memory));
  return absl::StrCat(text, ", of which other programs hold or have leased ",
                      BytesText(ledger.capacity() - ledger.limit()), users.empty() ? "" : ": ",
                      users);
}

}  // namespace gpuyard::server
