#include "server/service/report_store.h"

#include <ranges>

#include "server/service/job_history.h"

namespace gpuyard::server {
namespace {

// A plan keeps its graph's constants alive, so a larger one is replaced by its encoded report.
constexpr int64_t kLargestKeptPlanBytes = 64 << 10;

// Empty if it is larger than that. The plan's size does not add to the time that this takes.
std::optional<int64_t> SmallPlanBytes(const Plan& plan) {
  constexpr int64_t kPartBytes = 1024;  // For a node or a task, with its steps and its reason.
  const Program& program = *plan.program;
  int64_t bytes = kPartBytes * (std::ssize(program.graph->nodes) + std::ssize(program.tasks));
  if (bytes > kLargestKeptPlanBytes) return std::nullopt;
  bytes += program.graph->Weight();
  for (const Task& task : program.tasks) bytes += task.constant.has_value() ? task.bytes : 0;
  return bytes > kLargestKeptPlanBytes ? std::nullopt : std::optional(bytes);
}

// `result` is null unless the job has succeeded. It reuses the storage of `into`.
void CopyMeasurements(const Job& job, const JobResult* result, JobMeasurements& into) {
  into.predicted_seconds = job.planned.predicted_seconds;
  into.iterations = result != nullptr ? result->iterations : job.attempt.iterations;
  into.kernel_seconds = result != nullptr ? result->kernel_seconds : job.attempt.kernel_seconds;
  into.spans = result != nullptr ? result->spans : job.attempt.spans;
  into.warnings = result != nullptr ? result->warnings : job.warnings;
}

int64_t MeasurementBytes(const JobMeasurements& job) {
  size_t bytes =
      job.kernel_seconds.capacity() * sizeof(double) + job.spans.capacity() * sizeof(job.spans[0]);
  for (const std::string& warning : job.warnings) bytes += warning.capacity();
  return static_cast<int64_t>(bytes);
}

}  // namespace

ReportStore::ReportStore(Executor& executor, Scheduler& scheduler, int64_t most_bytes)
    : executor_(executor), scheduler_(scheduler), most_bytes_(most_bytes) {
  scheduler.SetReporter(std::bind_front(&ReportStore::Add, this));
}

ReportStore::Reader ReportStore::Find(uint64_t id) const {
  const auto reader = [&machine = scheduler_.machine()](KeptPlan kept, JobMeasurements job) {
    return [&machine, kept = std::move(kept), job = std::move(job)] {
      v1::JobReport message;
      if (kept.plan != nullptr) {
        message = ReportPlan(kept.plan, machine);
      } else {
        std::ignore = message.ParseFromString(*kept.encoded);
      }
      AddMeasurements(job, machine, message);
      return message;
    };
  };
  if (const Job* job = scheduler_.FindActive(id)) {
    if (job->planned.plan == nullptr) return nullptr;
    JobMeasurements so_far;
    CopyMeasurements(*job, nullptr, so_far);
    return reader({.plan = job->planned.plan}, std::move(so_far));
  }
  // A detached job may have had several attempts, of which only the last can have succeeded.
  for (const std::deque<KeptJob>* jobs : {&recent_, &notable_}) {
    for (const KeptJob& job : std::views::reverse(*jobs)) {
      if (job.id != id) continue;
      const KeptPlan& kept = job.plan->second;
      if (kept.plan == nullptr && kept.encoded == nullptr) return nullptr;
      return reader(kept, job.measurements);
    }
  }
  return nullptr;
}

void ReportStore::Add(const Job& job, const JobRecord& record, const JobResult* result) {
  if (job.planned.plan == nullptr || most_bytes_ == 0) return;
  // It comes first, so that the plan stays if the job that makes room was its only other one.
  const Plans::iterator plan = Keep(job.planned.plan);
  const bool notable = IsNotable(record);
  std::deque<KeptJob>& jobs = notable ? notable_ : recent_;
  const bool full = jobs.size() == (notable ? JobHistory::kNotable : JobHistory::kRecent);
  KeptJob kept = full ? TakeOldest(jobs) : KeptJob();
  kept.id = record.id;
  kept.plan = plan;
  CopyMeasurements(job, result, kept.measurements);
  kept.bytes = int64_t{sizeof(KeptJob)} + MeasurementBytes(kept.measurements);
  bytes_ += kept.bytes;
  jobs.push_back(std::move(kept));
  Trim();
}

ReportStore::Plans::iterator ReportStore::Keep(const std::shared_ptr<const Plan>& plan) {
  auto kept = plans_.find(plan);
  if (kept == plans_.end()) {
    const std::optional<int64_t> bytes = SmallPlanBytes(*plan);
    kept = plans_.emplace(plan, KeptPlan{.plan = plan, .bytes = bytes.value_or(0)}).first;
    bytes_ += kept->second.bytes;
    if (!bytes.has_value()) EncodeElsewhere(plan);
  }
  ++kept->second.jobs;
  return kept;
}

void ReportStore::EncodeElsewhere(std::shared_ptr<const Plan> plan) {
  executor_.Offload([this, plan = std::move(plan)]() mutable {
    auto encoded = std::make_shared<const std::string>(
        ReportPlan(plan, scheduler_.machine()).SerializeAsString());
    // One that large would push out all others, and then be encoded again for the plan's next job.
    if (std::ssize(*encoded) > most_bytes_ / 2) encoded = nullptr;
    executor_.Post([this, plan = std::move(plan), encoded = std::move(encoded)]() mutable {
      if (const auto found = plans_.find(plan); found != plans_.end()) {
        KeptPlan& kept = found->second;
        const int64_t bytes = encoded == nullptr ? 0 : std::ssize(*encoded);
        bytes_ += bytes - kept.bytes;
        kept = {nullptr, encoded, bytes, kept.jobs};
        Trim();
      }
      // Freeing a large plan is slow too.
      if (plan.use_count() == 1) executor_.Offload([plan = std::move(plan)] {});
    });
  });
}

ReportStore::KeptJob ReportStore::TakeOldest(std::deque<KeptJob>& jobs) {
  KeptJob job = std::move(jobs.front());
  jobs.pop_front();
  bytes_ -= job.bytes;
  if (--job.plan->second.jobs == 0) {
    bytes_ -= job.plan->second.bytes;
    plans_.erase(job.plan);
  }
  return job;
}

void ReportStore::Trim() {
  while (bytes_ > most_bytes_) {
    const bool recent_is_older =
        notable_.empty() || (!recent_.empty() && recent_.front().id < notable_.front().id);
    TakeOldest(recent_is_older ? recent_ : notable_);
  }
}

}  // namespace gpuyard::server
