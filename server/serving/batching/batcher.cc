#include "server/serving/batching/batcher.h"

#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxIdleQueues = 256;
constexpr std::string_view kTurnedOff = "the server was started with --no-batching";

BatchingVerdict JudgeUpload(const std::shared_ptr<const ModelContent>& model) {
  const RowAnswer answer = AnalyzeTypicalCall(model);
  return JudgeBatching(answer.proof, answer.reason, Batching::kAuto);
}

// Counts one call of a named model. A batch's execution is counted where it is cut apart.
class CountingObserver final : public ForwardingObserver {
 public:
  CountingObserver(std::shared_ptr<JobObserver> next, Executor& executor,
                   std::shared_ptr<ModelStats> stats, int64_t rows)
      : ForwardingObserver(std::move(next)),
        executor_(executor),
        stats_(std::move(stats)),
        rows_(rows),
        arrival_(executor.Now()) {}

  void OnFinished(absl::StatusOr<JobResult> result) override {
    const double seconds = ToSeconds(executor_.Now() - arrival_);
    stats_->last_call = std::chrono::system_clock::now();
    if (result.ok()) {
      ++stats_->calls;
      stats_->rows += rows_;
      stats_->queue_seconds += result->wait_seconds;
      stats_->compute_seconds += result->run_seconds;
      stats_->latency_seconds.Add(seconds);
      if (result->batch_rows == 0) {
        ++stats_->executions;
        stats_->batch_rows.Add(static_cast<double>(rows_));
      }
    } else if (ErrorReason(result.status()) != "USE_STREAM") {
      // Otherwise the client sends the call again, and it counts then.
      ++stats_->failures;
      stats_->failure_seconds += seconds;
    }
    next().OnFinished(std::move(result));
  }

 private:
  Executor& executor_;
  const std::shared_ptr<ModelStats> stats_;
  const int64_t rows_;
  const Clock::time_point arrival_;
};

}  // namespace

Batcher::Batcher(const ModelQueue::Parts& parts, const Catalog& catalog, bool enabled)
    : parts_(parts), catalog_(catalog), enabled_(enabled) {
  parts_.scheduler.SetHolder(*this);
}

void Batcher::Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
                     std::shared_ptr<JobObserver> observer) {
  const Graph& graph = *request.graph;
  if (graph.model_calls.empty()) {
    return parts_.registry.Submit(id, std::move(request), options, std::move(observer));
  }
  std::optional<LoneCall> named = catalog_.AsLoneCall(request);
  bool may_batch = enabled_;
  if (named.has_value()) {
    // The name may get a new version while the call waits.
    request.served = named->model;
    observer = std::make_shared<CountingObserver>(std::move(observer), parts_.executor,
                                                  named->model->stats,
                                                  CountRows(request, named).value_or(1));
    may_batch = may_batch && named->model->batching != Batching::kNever;
  } else {
    const auto by_name = [&](int32_t node) { return CallsByName(graph.nodes[node]); };
    may_batch = may_batch && std::ranges::none_of(graph.model_calls, by_name);
  }
  const auto call = std::make_shared<ModelCall>(id, std::move(request), std::move(observer),
                                                std::move(named), parts_.executor.Now());
  if (!may_batch || !ReadCall(*call)) {
    call->inputs.clear();
    return parts_.registry.Submit(id, std::move(call->request), options, std::move(call->observer));
  }
  const absl::Status entered = parts_.registry.Enter(id, call->request, options);
  if (!entered.ok()) return call->observer->OnFinished(entered);
  if (options.timeout.has_value()) call->deadline = call->arrival + *options.timeout;
  QueueFor(*call)->Add(call);
}

std::shared_ptr<ModelQueue> Batcher::QueueFor(const ModelCall& call) {
  std::string key = QueueKey(call);
  if (const auto found = queues_.find(key); found != queues_.end()) return found->second;
  if (queues_.size() >= queues_to_sweep_at_) {
    std::erase_if(queues_, [](const auto& it) { return it.second->idle(); });
    queues_to_sweep_at_ = queues_.size() + kMaxIdleQueues;
  }
  return queues_[std::move(key)] = std::make_shared<ModelQueue>(parts_);
}

void Batcher::CancelHeld(uint64_t id, const absl::Status& cause) {
  const auto holder =
      std::ranges::find_if(queues_, [&](const auto& it) { return it.second->Holds(id); });
  // The copy keeps the queue while the call's observer submits other calls.
  if (holder != queues_.end()) std::shared_ptr(holder->second)->Cancel(id, cause);
}

void Batcher::ListHeld(std::vector<JobRecord>& jobs) const {
  if (std::ranges::all_of(queues_, [](const auto& it) { return it.second->idle(); })) return;
  std::map<uint64_t, JobRecord> by_id;
  for (JobRecord& job : jobs) by_id.emplace(job.id, std::move(job));
  for (const auto& [key, queue] : queues_) queue->List(by_id);
  jobs.clear();
  for (auto& [id, job] : by_id) jobs.push_back(std::move(job));
}

std::vector<JobRecord> Batcher::EndingWith(const JobRecord& ended) const {
  for (const auto& [key, queue] : queues_) {
    std::vector<JobRecord> records = queue->EndingWith(ended);
    if (!records.empty()) return records;
  }
  return {};
}

BatchingVerdict Batcher::Describe(const ServedModel& model) const {
  if (!enabled_) return {false, std::string(kTurnedOff)};
  return JudgeBatching(model.row_proof, model.row_reason, model.batching);
}

BatchingVerdict Batcher::Describe(const std::shared_ptr<const ModelContent>& model) {
  if (!enabled_) return {false, std::string(kTurnedOff)};
  if (verdicts_.Find(model->id) == nullptr) verdicts_.Insert(model->id, JudgeUpload(model), 1);
  return *verdicts_.Find(model->id);
}

void Batcher::PrepareDescription(std::shared_ptr<const ModelContent> model, Action done) {
  if (!enabled_ || verdicts_.Find(model->id) != nullptr) return done();
  parts_.executor.Offload([this, model = std::move(model), done = std::move(done)]() mutable {
    parts_.executor.Post(
        [this, id = model->id, verdict = JudgeUpload(model), done = std::move(done)]() mutable {
          verdicts_.Insert(id, std::move(verdict), 1);
          done();
        });
  });
}

}  // namespace gpuyard::server
