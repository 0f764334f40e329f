#include "server/jobs/dispatcher.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "server/jobs/loops.h"
#include "server/jobs/model_calls.h"

namespace gpuyard::server {
namespace {

using Part = Job::Attempt::Part;

// Beside this much work, the pause between two stages does not show.
constexpr double kLongStageSeconds = 10e-3;

constexpr int64_t kWholeFeed = std::numeric_limits<int64_t>::max();

// After a long stage a job goes to the back of the line, behind those that came meanwhile.
// A whole model runs in another process, which cannot keep the lane's order by itself.
bool YieldsAfter(const Plan& plan, const Stage& stage) {
  return stage.seconds >= kLongStageSeconds || stage.call != kNone ||
         plan.stages[stage.next_in_lane].call != kNone;
}

// Such a job stays ahead of its user's later jobs that are no shorter. If a stream of them took
// turns on their first device, they would all reach the next one together, and one would always be
// idle.
bool FeedsAnotherDevice(const Job& job) {
  const auto has_work = [](const Job::Work& work) { return work.stages > 0; };
  return job.attempt.begun && job.seconds_total >= kLongStageSeconds &&
         !job.plan().loop.has_value() && std::ranges::count_if(job.work, has_work) > 1;
}

}  // namespace

// A stage that has been sent is ahead of every later job. So a lane gets its next stage early only
// where the pause between the two would show, and not if its turn could yet go to a better claim.
bool Dispatcher::LaneQueue::HasRoomFor(const Job& job) const {
  if (sent == 0) return true;
  const bool same_claim = job.request.priority == last_sent->request.priority &&
                          job.request.caller.user == last_sent->request.caller.user;
  return same_claim &&
         ((sent < 2 && sent_seconds < kLongStageSeconds) || (sent < 64 && sent_seconds < 1e-3));
}

Dispatcher::Dispatcher(Executor& executor, Pool& pool, CostModel& costs, Workload& workload,
                       const Machine& machine, uint64_t nonce_seed, Events events)
    : executor_(executor),
      pool_(pool),
      costs_(costs),
      workload_(workload),
      machine_(machine),
      nonce_seed_(nonce_seed),
      events_(std::move(events)),
      queues_(pool.inventory().devices.size() * kLaneCount) {}

void Dispatcher::Start(const JobRef& job) {
  const std::vector<Stage>& stages = job->plan().stages;
  job->state = Job::State::kRunning;
  job->attempt.stage_waits.resize(stages.size());
  job->attempt.kernel_seconds.resize(pool_.inventory().devices.size());
  for (const std::vector<int32_t>* readers : job->feed_readers) {
    if (readers == nullptr) continue;
    ++job->feeds_left;
    for (const int32_t reader : *readers) {
      ++job->attempt.stage_waits[reader];
      // The worker can start up during the upload.
      if (stages[reader].call == kNone) pool_.Warm(stages[reader].device);
    }
  }
  StartPart(job, job->plan().loop.has_value() ? Part::kBefore : Part::kLast);
  Advance(job);
  SendReady();
}

void Dispatcher::StartPart(const JobRef& job, Part part) {
  const Plan& plan = job->plan();
  const std::array<int32_t, 4> bounds = {0, plan.loop ? plan.loop->first : 0,
                                         plan.loop ? plan.loop->end : 0,
                                         static_cast<int32_t>(plan.stages.size())};
  const int32_t first = bounds[static_cast<size_t>(part)];
  const int32_t end = bounds[static_cast<size_t>(part) + 1];
  job->attempt.part = part;
  job->attempt.stages_left = end - first;
  for (int32_t i = first; i < end; ++i) {
    job->attempt.stage_waits[i] += plan.stages[i].waits + 1;
    Unblock(job, i);
  }
}

void Dispatcher::UnblockReaders(const JobRef& job, int32_t feed, int64_t first_bytes) {
  const int64_t before = std::exchange(job->arrived_bytes[feed], first_bytes);
  for (const int32_t reader : *job->feed_readers[feed]) {
    const int64_t piece_end = job->plan().stages[reader].piece_end;
    const int64_t needed = piece_end > 0 ? piece_end : kWholeFeed;
    if (before < needed && needed <= first_bytes) Unblock(job, reader);
  }
}

void Dispatcher::FeedPartArrived(const JobRef& job, int32_t feed, int64_t first_bytes) {
  UnblockReaders(job, feed, first_bytes);
  SendReady();
}

void Dispatcher::FeedArrived(const JobRef& job, int32_t feed) {
  UnblockReaders(job, feed, kWholeFeed);
  job->feed_readers[feed] = nullptr;
  --job->feeds_left;
  Advance(job);
  SendReady();
}

void Dispatcher::Halt(const JobRef& job, Action on_still) {
  job->state = Job::State::kHalted;
  job->attempt.on_still = std::move(on_still);
  Hold(*job);
  executor_.Post([this, job] { Advance(job); });
}

void Dispatcher::Resume(const JobRef& job) {
  job->state = Job::State::kRunning;
  for (const int32_t stage : std::exchange(job->attempt.held_stages, {})) Enqueue(job, stage);
  Advance(job);
  SendReady();
}

void Dispatcher::Withdraw(Job& job) {
  job.attempt.on_still = nullptr;
  if (job.attempt.stages_left == 0) return;
  Hold(job);
  for (int32_t i = 0; i < std::ssize(queues_) && job.attempt.stages_sent > 0; ++i) {
    if (queues_[i].sent > 0 && job.work[i / kLaneCount].stages > 0) {
      pool_.Cancel(i / kLaneCount, static_cast<Lane>(i % kLaneCount), job.id);
    }
  }
}

void Dispatcher::Hold(Job& job) {
  const auto is_its = [&](const Turn& turn) { return turn.job.get() == &job; };
  for (LaneQueue& queue : queues_) {
    for (const Turn& turn : queue.ready.TakeIf(is_its, executor_.Now())) {
      job.attempt.held_stages.push_back(turn.stage);
    }
  }
}

std::vector<Dispatcher::Queued> Dispatcher::ListQueued() const {
  const auto cost = [](const Turn& turn) { return turn.job->plan().stages[turn.stage].seconds; };
  std::vector<Queued> queued;
  std::unordered_set<const Job*> listed;
  for (int32_t i = 0; i < std::ssize(queues_); ++i) {
    int32_t position = 0;
    for (const Turn& turn : queues_[i].ready.InOrder(executor_.Now(), cost)) {
      ++position;
      if (turn.job->attempt.begun || !listed.insert(turn.job.get()).second) continue;
      queued.push_back({turn.job, i / kLaneCount, position});
    }
  }
  return queued;
}

Dispatcher::LaneQueue& Dispatcher::QueueOf(const Stage& stage) {
  return queues_[stage.device * kLaneCount + static_cast<int>(stage.lane)];
}

void Dispatcher::Unblock(const JobRef& job, int32_t stage) {
  if (--job->attempt.stage_waits[stage] > 0) return;
  if (job->state == Job::State::kRunning) return Enqueue(job, stage);
  job->attempt.held_stages.push_back(stage);
}

void Dispatcher::Enqueue(const JobRef& job, int32_t stage) {
  const bool hurries = FeedsAnotherDevice(*job);
  const auto passes = [&](const Turn& other) {
    return hurries && other.job->id > job->id && other.job->seconds_left() >= job->seconds_left();
  };
  QueueOf(job->plan().stages[stage])
      .ready.Push(job->request.caller.user, job->request.priority, {job, stage}, executor_.Now(),
                  passes);
}

void Dispatcher::SendReady() {
  const Clock::time_point now = executor_.Now();
  for (LaneQueue& queue : queues_) {
    while (!queue.ready.empty() && queue.HasRoomFor(*queue.ready.Peek(now).job)) {
      const Turn turn = queue.ready.Pop(now);
      Send(turn.job, turn.stage);
    }
  }
}

void Dispatcher::Send(const JobRef& job, int32_t index) {
  const Stage& stage = job->plan().stages[index];
  Job::Attempt& attempt = job->attempt;
  if (stage.call != kNone) {
    CountAsSent(job, stage);
    return RunCall(job, stage, machine_,
                   [this, job, index](const StageDone& done) { OnDone(job, index, done); });
  }
  // Jobs' nonces lie far apart, since a node adds its own index.
  StageOrder order{.job = job->id,
                   .nonce = nonce_seed_ + job->id * 0x9E3779B97F4A7C15U,
                   .iteration = static_cast<uint32_t>(attempt.iterations),
                   .key = (*job->planned.stage_keys)[index],
                   .steps = {job->planned.plan, &stage.steps},
                   .predicted_seconds = stage.seconds,
                   .repetition = RepetitionFor(*job, stage)};
  order.blocks.reserve(stage.slots.size());
  for (const int32_t slot : stage.slots) {
    if (attempt.slots[slot]->slab->lost) {
      return events_.on_failed(job, stage, {StageDone::Outcome::kFatal, kLostDataCause});
    }
    order.blocks.push_back(attempt.slots[slot].get());
  }
  order.on_done = [this, job, index](const StageDone& done) { OnDone(job, index, done); };
  CountAsSent(job, stage);
  if (std::ranges::count(job->overwriters, index) > 0) job->restartable = false;
  pool_.Run(stage.device, stage.lane, std::move(order));
  if (stage.next_in_lane != kNone && !YieldsAfter(job->plan(), stage))
    Unblock(job, stage.next_in_lane);
}

void Dispatcher::CountAsSent(const JobRef& job, const Stage& stage) {
  LaneQueue& queue = QueueOf(stage);
  ++queue.sent;
  queue.sent_seconds += stage.seconds;
  queue.last_sent = job;
  job->request.Charge(queue.ready, stage.seconds);
  ++job->attempt.stages_sent;
  job->attempt.begun = true;
}

void Dispatcher::OnDone(const JobRef& job, int32_t index, const StageDone& done) {
  const Stage& stage = job->plan().stages[index];
  LaneQueue& queue = QueueOf(stage);
  queue.sent_seconds -= stage.seconds;
  if (--queue.sent == 0) {
    queue.sent_seconds = 0;
    queue.last_sent = nullptr;
  }
  job->request.Charge(queue.ready, done.seconds - stage.seconds);
  --job->attempt.stages_sent;
  // A cancelled stage may have been answered without being run.
  if (!job->finished() && stage.call == kNone) costs_.Observe(job->plan(), stage, done);
  if (!job->finished() && !job->attempt.abandoned) {
    if (done.outcome == StageDone::Outcome::kOk) {
      Account(*job, index, done);
      if (stage.piece_end > 0 && stage.lane == Lane::kDownload) {
        events_.on_piece_downloaded(job, stage);
      }
      for (const int32_t dependent : stage.dependents) Unblock(job, dependent);
      if (stage.next_in_lane != kNone && YieldsAfter(job->plan(), stage))
        Unblock(job, stage.next_in_lane);
    } else {
      events_.on_failed(job, stage, done);
    }
  }
  // The next stage goes out before a reply is written, but a loop's next iteration claims its turn.
  if (job->attempt.part == Part::kLast) SendReady();
  Advance(job);
  SendReady();
}

void Dispatcher::Account(Job& job, int32_t index, const StageDone& done) {
  const Stage& stage = job.plan().stages[index];
  workload_.StageEnded(job, stage, done.iterations);
  EndTurn(job, done);
  --job.attempt.stages_left;
  job.attempt.seconds_done += stage.seconds * static_cast<double>(done.iterations);
  if (stage.lane == Lane::kCompute) {
    job.attempt.kernel_seconds[stage.device] += done.seconds;
    if (pool_.inventory().devices[stage.device].is_gpu) job.gpu_seconds += done.seconds;
  }
  if (job.attempt.spans.size() == JobResult::kMaxSpans) return;
  const Clock::time_point start{std::chrono::nanoseconds(done.start_nanoseconds)};
  job.attempt.spans.push_back(
      {index, job.attempt.iterations, ToSeconds(start - job.arrival), done.seconds});
}

void Dispatcher::Advance(const JobRef& job) {
  Job::Attempt& attempt = job->attempt;
  if (job->finished()) return;
  // One that was halted just as it ended has nothing left to pause.
  const bool just_ended = attempt.on_still != nullptr && !attempt.abandoned &&
                          attempt.part == Part::kLast && attempt.stages_left + job->feeds_left == 0;
  if (job->state != Job::State::kRunning && !just_ended) {
    if (attempt.stages_sent == 0 && attempt.on_still != nullptr) {
      std::exchange(attempt.on_still, nullptr)();
    }
    return;
  }
  while (attempt.stages_left == 0 && job->feeds_left == 0) {
    if (attempt.part == Part::kLast) return events_.on_done(job);
    if (attempt.part == Part::kBefore) {
      StartPart(job, Part::kLoop);
    } else if (EndIteration(*job)) {
      StartPart(job, Part::kLast);
    } else {
      Carry(*job);
      StartPart(job, Part::kLoop);
    }
  }
  // A job that repeats reports whole iterations.
  if (!job->plan().loop.has_value()) job->observer->OnProgress({job->fraction_done()});
}

}  // namespace gpuyard::server
