#include "server/serving/batching/model_queue.h"

#include "server/jobs/one_call.h"
#include "server/serving/batching/batch_tensors.h"
#include "server/serving/batching/verdict.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kWaitingText = "waiting for earlier calls of its model";
// A run that takes longer than this holds up only the calls of its own shape. The others go to the
// scheduler, which can fit them in beside it.
constexpr std::chrono::milliseconds kLongRun{250};
constexpr std::chrono::seconds kDevicesPeriod{1};
// What planning a run and handing it to its worker take, beside its kernels.
constexpr double kRunOverheadSeconds = 100e-6;

// `run` is the record of the job that the call is in, if there is one.
JobRecord RecordOfCall(const ModelCall& call, const JobRecord* run, Clock::time_point now) {
  JobRecord record =
      run != nullptr ? *run : JobRecord{.nodes = std::ssize(call.request.graph->nodes)};
  record.id = call.id;
  record.owner = call.request.caller.user;
  record.priority = call.request.priority;
  record.arrival = call.arrival;
  record.wait_seconds = std::max(0.0, ToSeconds(now - call.arrival) - record.run_seconds);
  record.gpu_seconds = call.gpu_seconds;
  return record;
}

bool HasEnded(const CallRef& call) { return call->observer == nullptr; }

}  // namespace

// One job of the scheduler's: a batch, or a call that runs alone under its own id.
class ModelQueue::Run final : public JobObserver {
 public:
  std::shared_ptr<ModelQueue> queue;
  uint64_t id = 0;
  std::vector<CallRef> calls;
  int64_t own_rows = 0;
  int64_t rows = 0;  // With the padding.
  std::vector<std::string> buffers;
  Clock::time_point start;
  bool waited = true;  // False for a call that found the queue idle.
  JobRecord record;    // Once it has ended.

  bool alone() const { return calls.size() == 1; }
  ShapeGroup& group() const { return *calls[0]->group; }
  double ShareOf(const ModelCall& call) const {
    return static_cast<double>(call.rows) / static_cast<double>(own_rows);
  }

  void OnWaiting(int32_t position, const std::string& detail) override {
    for (const CallRef& call : calls) {
      if (!HasEnded(call)) call->observer->OnWaiting(position, detail);
    }
    queue->OnWaiting(position, detail);
  }
  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    if (alone()) calls[0]->observer->OnAdmitted(feeds);
  }
  void OnProgress(const JobProgress& progress) override {
    for (const CallRef& call : calls) {
      if (!HasEnded(call)) call->observer->OnProgress(progress);
    }
  }
  void OnPartialOutput(const PartialOutput& output) override {
    calls[0]->observer->OnPartialOutput(output);
  }
  // Calls that have waited get records of their own instead, which count that wait.
  bool TakeRecord(const JobRecord& ended) override {
    record = ended;
    return waited || calls[0]->observer->TakeRecord(ended);
  }
  void OnFinished(absl::StatusOr<JobResult> result) override {
    queue->OnRunEnded(*this, std::move(result));
  }
};

void ModelQueue::Add(const CallRef& call) {
  const std::string key = GroupKey(*call);
  if (groups_.Find(key) == nullptr) groups_.Insert(key, std::make_shared<ShapeGroup>(), 1);
  call->group = *groups_.Find(key);
  ShapeGroup& group = *call->group;
  if (group.refused()) {
    return parts_.scheduler.Submit(call->id, std::move(call->request), std::move(call->observer));
  }
  if (idle() && !gathering_.active()) return Start({call}, /*waited=*/false);

  LookAtDevices(*call);
  if (!HasRoomFor(group) && ExpectedWait(*call) > call->request.max_seconds) {
    return End(call, RecordOfCall(*call, nullptr, call->arrival),
               UseStream("the job is not quick"));
  }
  const std::string& user = call->request.caller.user;
  held_.emplace(call->id, call);
  call->waiting = true;
  waiting_.Push(user, 0, call, call->arrival);
  group.waiting.Push(user, 0, call, call->arrival);
  ++waiting_count_;
  waiting_rows_ += call->rows;
  if (gathering_.active() &&
      MayMissDeadline(*call, gathering_.until(), group.costs.Predict(waiting_rows_))) {
    gathering_.Stop();
  }
  // A lone caller never pays for the analysis.
  if (++group.waiting_count > 1 && !group.answer.has_value() && !group.analysing) Analyse(call);
  StartRuns();
  if (call->waiting && ExpectedWait(*call) > ToSeconds(kLongRun)) {
    call->observer->OnWaiting(static_cast<int32_t>(waiting_count_), std::string(kWaitingText));
  }
}

void ModelQueue::Cancel(uint64_t id, const absl::Status& cause) {
  const CallRef call = held_.at(id);
  if (call->waiting) Dequeue(call);
  const auto is_in = [&](const RunRef& it) { return std::ranges::count(it->calls, call) > 0; };
  const auto in = std::ranges::find_if(runs_, is_in);
  const RunRef run = in == runs_.end() ? nullptr : *in;
  End(call, RecordOfCall(*call, nullptr, parts_.executor.Now()), cause);
  // A batch has its own copy of the inputs, and goes on for as long as anybody wants it.
  if (run != nullptr && std::ranges::all_of(run->calls, HasEnded)) {
    parts_.scheduler.Cancel(run->id, absl::CancelledError());
  }
}

void ModelQueue::List(std::map<uint64_t, JobRecord>& jobs) const {
  const Clock::time_point now = parts_.executor.Now();
  JobRecord ahead{.waiting_for = std::string(kWaitingText)};
  for (const RunRef& run : runs_) {
    const auto job = jobs.extract(run->id);
    if (job.empty()) continue;
    // What keeps the run from starting, such as a lease, is what keeps all the calls.
    if (job.mapped().queue_position > 0) ahead = job.mapped();
    for (const CallRef& call : run->calls) {
      if (!HasEnded(call)) jobs.emplace(call->id, RecordOfCall(*call, &job.mapped(), now));
    }
  }
  for (const auto& [id, call] : held_) {
    const auto [job, is_new] = jobs.try_emplace(id, RecordOfCall(*call, nullptr, now));
    if (!is_new) continue;
    job->second.waiting_for = ahead.waiting_for;
    job->second.queue_position = ++ahead.queue_position;
  }
}

std::vector<JobRecord> ModelQueue::EndingWith(const JobRecord& ended) const {
  std::vector<JobRecord> records;
  const auto run = std::ranges::find(runs_, ended.id, &Run::id);
  // The calls of a batch that has failed are tried again.
  if (run == runs_.end() || !(*run)->waited || !((*run)->alone() || ended.status.ok()))
    return records;
  for (const CallRef& call : (*run)->calls) {
    if (!HasEnded(call)) records.push_back(RecordOfCall(*call, &ended, parts_.executor.Now()));
  }
  return records;
}

void ModelQueue::Analyse(const CallRef& call) {
  call->group->analysing = true;
  const Batching word = call->named.has_value() ? call->named->model->batching : Batching::kAuto;
  auto analyse = [self = shared_from_this(), group = call->group, word,
                  question = QuestionAbout(*call)](
                     const absl::StatusOr<std::vector<ModelRef>>& models) mutable {
    if (!models.ok()) {
      // Each call then meets the error itself.
      group->analysing = false;
      return self->StartRuns();
    }
    for (const ModelRef& model : *models) question.models.push_back(model->content);
    Executor& executor = self->parts_.executor;
    executor.Offload([&executor, self = std::move(self), group = std::move(group), word,
                      question = std::move(question)]() mutable {
      RowAnswer answer = AnalyzeRows(question);
      executor.Post([self = std::move(self), group = std::move(group), word,
                     answer = std::move(answer)]() mutable {
        self->OnAnalysed(*group, std::move(answer), word);
      });
    });
  };
  if (call->named.has_value()) return parts_.loader.Fetch(call->named->model, std::move(analyse));
  const Graph& graph = *call->request.graph;
  std::vector<ModelRef> models;
  for (const int32_t index : graph.model_calls) {
    const Node& node = graph.nodes[index];
    const absl::StatusOr<ModelRef> model = parts_.models.Find(
        call->request.caller.user, Attributes(node.attributes, node.op->attributes).Text("model"));
    if (!model.ok()) return analyse(model.status());
    models.push_back(*model);
  }
  analyse(std::move(models));
}

void ModelQueue::OnAnalysed(ShapeGroup& group, RowAnswer answer, Batching word) {
  group.analysing = false;
  group.batchable = JudgeBatching(answer.proof, answer.reason, word).batched;
  group.answer = std::move(answer);
  while (!group.batchable && !group.waiting.empty()) {
    const CallRef call = group.waiting.Peek(parts_.executor.Now());
    Dequeue(call);
    Start({call});
  }
  StartRuns();
}

void ModelQueue::LookAtDevices(const ModelCall& call) {
  if (call.arrival < devices_seen_ + kDevicesPeriod) return;
  devices_seen_ = call.arrival;
  devices_ = FindDeviceRoom(call, parts_.scheduler.CurrentMachine());
}

bool ModelQueue::HasRoomFor(const ShapeGroup& group) const {
  const Clock::time_point now = parts_.executor.Now();
  return std::ranges::count_if(runs_, [&](const RunRef& run) {
           return &run->group() == &group || now < run->start + kLongRun;
         }) < devices_.count;
}

double ModelQueue::ExpectedWait(const ModelCall& call) const {
  const BatchCosts& costs = call.group->costs;
  double seconds = costs.Predict(waiting_rows_ + call.rows);
  for (const RunRef& run : runs_) {
    // One that is overdue may well take as long again.
    seconds +=
        std::max(run->group().costs.Predict(run->rows), ToSeconds(call.arrival - run->start));
  }
  return seconds / static_cast<double>(devices_.count);
}

void ModelQueue::StartRuns() {
  // A run that is refused at once ends inside Start.
  if (std::exchange(starting_, true)) return;
  while (!retries_.empty() || !waiting_.empty()) {
    const Clock::time_point now = parts_.executor.Now();
    const CallRef first = retries_.empty() ? waiting_.Peek(now) : retries_.front().front();
    if (!HasRoomFor(*first->group)) {
      WakeAt(now + kLongRun);
      break;
    }
    if (!retries_.empty()) {
      std::vector<CallRef> calls = std::move(retries_.front());
      retries_.pop_front();
      std::erase_if(calls, HasEnded);
      if (!calls.empty()) Start(std::move(calls));
    } else if (gathering_.GoesOn(waiting_count_) || first->group->analysing) {
      break;
    } else {
      Start(TakeBatch(first));
    }
  }
  starting_ = false;
}

void ModelQueue::WakeAt(Clock::time_point time) {
  if (time >= wake_) return;
  wake_ = time;
  parts_.executor.PostAfter(time - parts_.executor.Now(), [self = shared_from_this(), time] {
    if (time != self->wake_) return;
    self->wake_ = Clock::time_point::max();
    self->gathering_.Expire(self->waiting_count_, self->parts_.executor.Now());
    if (self->gathering_.active()) self->WakeAt(self->gathering_.until());
    self->StartRuns();
  });
}

void ModelQueue::Dequeue(const CallRef& call) {
  const Clock::time_point now = parts_.executor.Now();
  call->waiting = false;
  waiting_.Remove(call->request.caller.user, 0, call, now);
  call->group->waiting.Remove(call->request.caller.user, 0, call, now);
  --call->group->waiting_count;
  --waiting_count_;
  waiting_rows_ -= call->rows;
}

std::vector<CallRef> ModelQueue::TakeBatch(const CallRef& first) {
  const Clock::time_point now = parts_.executor.Now();
  ShapeGroup& group = *first->group;
  // A batch takes no more than one device's share of the calls, so that no device runs dry.
  int64_t present = waiting_count_;
  for (const RunRef& run : runs_) present += std::ssize(run->calls);
  const int64_t most_calls = (present + devices_.count - 1) / devices_.count;

  std::vector<CallRef> calls;
  int64_t rows = 0;
  const auto take = [&](const CallRef& call) {
    Dequeue(call);
    group.waiting.Charge(call->request.caller.user, static_cast<double>(call->rows));
    rows += call->rows;
    calls.push_back(call);
  };
  take(first);
  if (!group.batchable || !FitsInReply(*first)) return calls;
  const int64_t most_rows = MostRowsWith(*first, devices_);
  double allowed = SecondsAllowed(*first, now);
  while (!group.waiting.empty() && std::ssize(calls) < most_calls) {
    const CallRef next = group.waiting.Peek(now);
    allowed = std::min(allowed, SecondsAllowed(*next, now));
    if (rows + next->rows > most_rows || !FitsInReply(*next) ||
        group.costs.Predict(rows + next->rows) > allowed) {
      break;
    }
    take(next);
  }
  return calls;
}

void ModelQueue::Start(std::vector<CallRef> calls, bool waited) {
  const auto run = std::make_shared<Run>();
  run->queue = shared_from_this();
  run->calls = std::move(calls);
  run->waited = waited;
  run->start = parts_.executor.Now();
  for (const CallRef& call : run->calls) run->own_rows += call->rows;
  run->rows = run->own_rows;
  runs_.push_back(run);
  ModelCall& first = *run->calls[0];
  if (run->alone()) {
    held_.erase(first.id);
    run->id = first.id;
    return parts_.scheduler.Submit(run->id, first.request, run);
  }
  if (run->group().pads) {
    run->rows = std::clamp(MostRowsWith(first, devices_), run->own_rows, PaddedRows(run->own_rows));
  }
  run->id = parts_.registry.NewId();
  parts_.scheduler.Submit(run->id, JoinCalls(run->calls, run->rows, run->buffers), run);
}

void ModelQueue::OnWaiting(int32_t position, const std::string& detail) {
  for (const auto& [id, call] : held_) {
    if (call->waiting) call->observer->OnWaiting(++position, detail);
  }
}

void ModelQueue::OnRunEnded(Run& run, absl::StatusOr<JobResult> result) {
  std::erase_if(runs_, [&](const RunRef& it) { return it.get() == &run; });
  for (const CallRef& call : run.calls) {
    call->gpu_seconds += run.ShareOf(*call) * run.record.gpu_seconds;
    waiting_.Charge(call->request.caller.user, run.ShareOf(*call) * run.record.run_seconds);
  }
  ShapeGroup& group = run.group();
  bool answers = run.alone() || result.ok();
  if (!answers) {
    // Halving finds a bad call in a few runs, and it then fails alone with its own error.
    if (absl::IsResourceExhausted(result.status())) group.costs.RecordTooLarge(run.rows);
    Retry(run, 2);
  } else if (!run.alone() && !HasForeseenRows(*result, *group.answer, run.rows)) {
    group.batchable = answers = false;
    Retry(run, run.calls.size());
  } else if (result.ok()) {
    Learn(run, *result);
    Gather(run);
  }
  // A server that is stopping refuses the jobs that cannot start, and these would be next.
  while (parts_.registry.closed() && absl::IsUnavailable(result.status()) && !held_.empty()) {
    Cancel(held_.begin()->first, result.status());
  }
  // The next run goes out before the replies are written.
  StartRuns();
  if (!answers) return;
  if (!run.alone()) return Answer(run, *result);
  if (!run.waited) return run.calls[0]->observer->OnFinished(std::move(result));
  End(run.calls[0], RecordOfCall(*run.calls[0], &run.record, parts_.executor.Now()),
      std::move(result));
}

void ModelQueue::Learn(const Run& run, const JobResult& result) {
  double seconds = kRunOverheadSeconds;
  for (const double kernels : result.kernel_seconds) seconds += kernels;
  run.group().costs.Record(run.rows, seconds);
  // Only ONNX Runtime on a CPU runs a new size at once. Our own ops are planned and compiled for
  // each size, and a GPU's libraries search for their best kernels.
  const auto& ways = result.planned.plan->program->graph->model_runs;
  run.group().pads = run.record.gpu_seconds > 0 || ways.empty() ||
                     std::ranges::any_of(ways, [](const auto& it) { return !it.second.whole; });
}

void ModelQueue::Gather(const Run& ended) {
  const ShapeGroup& group = ended.group();
  const int64_t crowd = std::ssize(ended.calls) + waiting_count_;
  // Calls of other shapes can use the device meanwhile.
  if (crowd == 1 || !group.batchable || group.waiting_count < waiting_count_) return;
  int64_t present = crowd;
  for (const RunRef& run : runs_) present += std::ssize(run->calls);
  const ModelCall& first = *ended.calls[0];
  const int64_t wanted = std::min({crowd, (present + devices_.count - 1) / devices_.count,
                                   MostRowsWith(first, devices_) / first.rows});
  // A CPU does not stand idle meanwhile, since it also carries the replies and the next requests.
  const double saved = group.costs.FixedSeconds() * (ended.record.gpu_seconds > 0 ? 1 : 4);
  if (wanted <= waiting_count_ || !gathering_.Begin(wanted, saved, parts_.executor.Now())) return;
  WakeAt(gathering_.until());
  const double seconds = group.costs.Predict(wanted * first.rows);
  for (const auto& [id, call] : held_) {
    if (call->waiting && MayMissDeadline(*call, gathering_.until(), seconds)) gathering_.Stop();
  }
}

void ModelQueue::Retry(const Run& failed, size_t parts) {
  const size_t count = failed.calls.size();
  for (size_t part = parts; part > 0; --part) {
    retries_.emplace_front(failed.calls.begin() + count * (part - 1) / parts,
                           failed.calls.begin() + count * part / parts);
  }
}

void ModelQueue::Answer(const Run& run, const JobResult& result) {
  if (const std::optional<LoneCall>& named = run.calls[0]->named; named.has_value()) {
    ++named->model->stats->executions;
    named->model->stats->batch_rows.Add(static_cast<double>(run.own_rows));
  }
  const Clock::time_point now = parts_.executor.Now();
  int64_t first_row = 0;
  for (const CallRef& call : run.calls) {
    if (!HasEnded(call)) {
      JobResult part = PartOfBatch(result, *run.group().answer, run.rows, first_row, call->rows);
      for (double& seconds : part.kernel_seconds) seconds *= run.ShareOf(*call);
      int64_t bytes = 0;
      for (const JobResult::Output& output : part.outputs) bytes += std::ssize(output.data.bytes);
      absl::StatusOr<JobResult> reply = std::move(part);
      if (bytes > call->request.max_returned_bytes) reply = UseStream("the outputs are large");
      End(call, RecordOfCall(*call, &run.record, now), std::move(reply));
    }
    first_row += call->rows;
  }
}

void ModelQueue::End(const CallRef& call, JobRecord record, absl::StatusOr<JobResult> result) {
  held_.erase(call->id);
  record.state = JobRecord::State::kEnded;
  record.status = result.status();
  if (result.ok()) result->wait_seconds = record.wait_seconds;
  // Its client may use the segments again as soon as it has the reply.
  call->inputs.clear();
  call->request.claim = nullptr;
  const std::shared_ptr<JobObserver> observer = std::exchange(call->observer, nullptr);
  parts_.scheduler.Publish(record, *observer);
  observer->OnFinished(std::move(result));
}

}  // namespace gpuyard::server
