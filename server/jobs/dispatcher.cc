#include "server/jobs/dispatcher.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "gpuyard/errors.h"
#include "server/graph/numbers.h"

namespace gpuyard::server {
namespace {

// A lane always has its next stage in hand. More than that are sent only while they are short,
// since a stage that has been sent is ahead of every later job.
bool HasRoom(int32_t sent, double sent_seconds) {
  return sent < 2 || (sent < 64 && sent_seconds < 1e-3);
}

double FractionDone(const Job& job) {
  return job.seconds_total > 0 ? job.seconds_done / job.seconds_total : 0;
}

// Reports an iteration that has ended, and returns whether it was the last.
bool EndIteration(Job& job) {
  const Plan::Loop& loop = *job.plan().loop;
  const Program& program = *job.plan().program;
  const auto task_of = [&](int32_t output) -> const Task& {
    return program.tasks[program.outputs[output]];
  };
  JobProgress progress{FractionDone(job), ++job.iterations, &program};
  for (const auto& [output, address] : loop.scalars) {
    progress.scalars.push_back({output, job.BytesAt(address, task_of(output).bytes)});
  }
  job.observer->OnProgress(progress);
  if (loop.until.has_value()) {
    const DType dtype = task_of(loop.until->output).type.dtype;
    const Number until = ElementAt(job.BytesAt(loop.until->address, 0).bytes.data(), dtype, 0);
    if (Convert(until, dtype, DType::kBool).integer != 0) return true;
  }
  // With no stages, every iteration is like the first.
  if (loop.first == loop.end) job.iterations = job.request.repeat;
  return job.iterations == job.request.repeat;
}

}  // namespace

Dispatcher::Dispatcher(Pool& pool, const Machine& machine, uint64_t nonce_seed, OnEnded on_ended)
    : pool_(pool),
      machine_(machine),
      nonce_seed_(nonce_seed),
      on_ended_(std::move(on_ended)),
      queues_(pool.inventory().devices.size() * kLaneCount),
      backlog_(pool.inventory().devices.size()),
      job_counts_(pool.inventory().devices.size()) {}

void Dispatcher::Expect(Job& job) {
  job.seconds_total = 0;
  job.device_seconds.resize(backlog_.size());
  job.device_stages.resize(backlog_.size());
  for (int32_t i = 0; i < std::ssize(job.plan().stages); ++i) {
    const Stage& stage = job.plan().stages[i];
    const int64_t runs = job.plan().Repeats(i) ? job.request.repeat : 1;
    const double seconds = static_cast<double>(runs) * stage.seconds;
    if (job.device_stages[stage.device] == 0) ++job_counts_[stage.device];
    job.device_stages[stage.device] += runs;
    job.seconds_total += seconds;
    // Copies overlap kernels, so they hold up no other job's.
    if (stage.lane != Lane::kCompute) continue;
    job.device_seconds[stage.device] += seconds;
    backlog_[stage.device] += seconds;
  }
}

void Dispatcher::Discount(Job& job, int32_t device, double seconds, int64_t stages) {
  job.device_seconds[device] -= seconds;
  backlog_[device] -= seconds;
  job.device_stages[device] -= stages;
  if (job.device_stages[device] == 0 && --job_counts_[device] == 0) {
    backlog_[device] = 0;  // Clears rounding errors.
  }
}

void Dispatcher::Start(const std::shared_ptr<Job>& job) {
  const std::vector<Stage>& stages = job->plan().stages;
  job->stage_waits.resize(stages.size());
  for (const std::vector<int32_t>* readers : job->feed_readers) {
    if (readers == nullptr) continue;
    ++job->feeds_left;
    for (const int32_t reader : *readers) {
      ++job->stage_waits[reader];
      // The worker can start up during the upload.
      pool_.Warm(stages[reader].device);
    }
  }
  StartPart(job, job->plan().loop.has_value() ? Job::Part::kBefore : Job::Part::kLast);
  Advance(job);
}

void Dispatcher::StartPart(const std::shared_ptr<Job>& job, Job::Part part) {
  const Plan& plan = job->plan();
  const std::array<int32_t, 4> bounds = {0, plan.loop ? plan.loop->first : 0,
                                         plan.loop ? plan.loop->end : 0,
                                         static_cast<int32_t>(plan.stages.size())};
  const int32_t first = bounds[static_cast<size_t>(part)];
  const int32_t end = bounds[static_cast<size_t>(part) + 1];
  job->part = part;
  job->stages_left = end - first;
  for (int32_t i = first; i < end; ++i) {
    job->stage_waits[i] += plan.stages[i].waits + 1;
    Unblock(job, i);
  }
  SendReady();
}

void Dispatcher::FeedArrived(const std::shared_ptr<Job>& job, int32_t feed) {
  for (const int32_t reader : *std::exchange(job->feed_readers[feed], nullptr))
    Unblock(job, reader);
  --job->feeds_left;
  SendReady();
  Advance(job);
}

void Dispatcher::Withdraw(Job& job) {
  for (int32_t device = 0; device < std::ssize(job.device_stages); ++device) {
    if (job.device_stages[device] == 0) continue;
    Discount(job, device, job.device_seconds[device], job.device_stages[device]);
    if (job.stage_waits.empty()) continue;
    for (int lane = 0; lane < kLaneCount; ++lane) {
      LaneQueue& queue = queues_[device * kLaneCount + lane];
      std::erase_if(queue.ready, [&](const auto& entry) { return entry.first.get() == &job; });
      if (queue.sent > 0) pool_.Cancel(device, static_cast<Lane>(lane), job.id);
    }
  }
}

Dispatcher::LaneQueue& Dispatcher::QueueOf(const Stage& stage) {
  return queues_[stage.device * kLaneCount + static_cast<int>(stage.lane)];
}

void Dispatcher::Unblock(const std::shared_ptr<Job>& job, int32_t stage) {
  if (--job->stage_waits[stage] == 0)
    QueueOf(job->plan().stages[stage]).ready.emplace_back(job, stage);
}

void Dispatcher::SendReady() {
  for (LaneQueue& queue : queues_) {
    while (!queue.ready.empty() && HasRoom(queue.sent, queue.sent_seconds)) {
      const auto [job, index] = std::move(queue.ready.front());
      queue.ready.pop_front();
      Send(job, index);
    }
  }
}

void Dispatcher::Send(const std::shared_ptr<Job>& job, int32_t index) {
  const Stage& stage = job->plan().stages[index];
  const uint64_t first_key = job->planned.first_stage_key;
  // Jobs' nonces lie far apart, since a node adds its own index.
  StageOrder order{.job = job->id,
                   .nonce = nonce_seed_ + job->id * 0x9E3779B97F4A7C15U,
                   .iteration = static_cast<uint32_t>(job->iterations),
                   .key = first_key == 0 ? 0 : first_key + index,
                   .steps = {job->planned.plan, &stage.steps}};
  order.blocks.reserve(stage.slots.size());
  for (const int32_t slot : stage.slots) {
    if (job->slots[slot]->slab->lost) {
      return on_ended_(job, ErrorFor(*job, stage,
                                     {StageDone::Outcome::kFatal,
                                      "its worker died while it held this job's data"}));
    }
    order.blocks.push_back(job->slots[slot].get());
  }
  order.on_done = [this, job, index](const StageDone& done) { OnDone(job, index, done); };
  LaneQueue& queue = QueueOf(stage);
  ++queue.sent;
  queue.sent_seconds += stage.seconds;
  pool_.Run(stage.device, stage.lane, std::move(order));
  if (stage.next_in_lane != kNone) Unblock(job, stage.next_in_lane);
}

void Dispatcher::OnDone(const std::shared_ptr<Job>& job, int32_t index, const StageDone& done) {
  const Stage& stage = job->plan().stages[index];
  LaneQueue& queue = QueueOf(stage);
  queue.sent_seconds = --queue.sent == 0 ? 0 : queue.sent_seconds - stage.seconds;
  if (!job->finished() && done.outcome != StageDone::Outcome::kOk) {
    on_ended_(job, ErrorFor(*job, stage, done));
  }
  if (!job->finished()) {
    Discount(*job, stage.device, stage.lane == Lane::kCompute ? stage.seconds : 0, 1);
    --job->stages_left;
    job->seconds_done += stage.seconds;
    for (const int32_t dependent : stage.dependents) Unblock(job, dependent);
  }
  SendReady();
  Advance(job);
}

void Dispatcher::Advance(const std::shared_ptr<Job>& job) {
  while (!job->finished() && job->stages_left == 0 && job->feeds_left == 0) {
    if (job->part == Job::Part::kLast) return on_ended_(job, absl::OkStatus());
    if (job->part == Job::Part::kBefore) {
      StartPart(job, Job::Part::kLoop);
    } else if (EndIteration(*job)) {
      StartPart(job, Job::Part::kLast);
    } else {
      for (const auto& [input, output] : job->plan().loop->swaps)
        job->slots[input].swap(job->slots[output]);
      StartPart(job, Job::Part::kLoop);
    }
  }
  // A job that repeats reports whole iterations.
  if (!job->finished() && !job->plan().loop.has_value())
    job->observer->OnProgress({FractionDone(*job)});
}

absl::Status Dispatcher::ErrorFor(const Job& job, const Stage& stage, const StageDone& done) const {
  const Program& program = *job.plan().program;
  const std::string& device = machine_.devices[stage.device].name;
  const int64_t step = std::clamp<int64_t>(done.step, 0, std::ssize(stage.steps) - 1);
  const int32_t node = program.tasks[stage.step_tasks[step]].node;
  switch (done.outcome) {
    case StageDone::Outcome::kOutOfMemory:
      return program.graph->Blame(
          node,
          MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                    absl::StrCat("out of memory on ", device, ": ", done.message,
                                 ". Another program is probably using the device"),
                    {{"device", device},
                     {"needed_bytes",
                      absl::StrCat(job.plan().memory[machine_.MemoryOf(stage.device)].bytes)}}));
    case StageDone::Outcome::kBadData:
      return FaultError(*program.graph, done.fault);
    case StageDone::Outcome::kFatal:
      return MakeError(absl::StatusCode::kAborted, "WORKER_FAILED",
                       absl::StrCat(device, " failed at about ", program.graph->Describe(node),
                                    ": ", done.message, ". The next job gets a new worker"),
                       {{"device", device}});
    default:
      return program.graph->Blame(
          node, MakeError(absl::StatusCode::kInternal, "KERNEL_FAILED",
                          absl::StrCat("on ", device, ", ", done.message), {{"device", device}}));
  }
}

}  // namespace gpuyard::server
