#include "server/models/whole_call.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <cstring>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr int32_t kMostTries = 32;
constexpr int32_t kMostWorkersLost = 3;
constexpr int64_t kBudgetGrowth = 4;
// A cancelled call has this long to end by itself, which saves loading the model again.
constexpr std::chrono::seconds kCancelPatience{1};

}  // namespace

absl::StatusOr<PlannedJob> WholeCall::MakePlan(const Job& job, const Machine& machine,
                                               const Workload& workload) {
  ASSIGN_OR_RETURN(plan_, PlanWholeCall(job, *model_, machine, workload, store_));
  if (job.id == kPlanOnlyId) {
    output_types_ = DeclaredOutputs(*job.request.graph, *model_->content, plan_);
  } else if (const auto too_small = plan_.loads() ? model_->WorkerOn(plan_.device) : nullptr) {
    too_small->Stop();
  }
  return plan_.planned;
}

bool WholeCall::HasWorker() const {
  const std::shared_ptr<ModelWorker> worker = model_->WorkerOn(plan_.device);
  return worker != nullptr && worker->reservation()->bytes >= plan_.budget;
}

void WholeCall::Run(const JobRef& job, OnDone on_done) {
  job_ = job;
  on_done_ = std::move(on_done);
  done_ = {};
  if (HasWorker()) {
    awaited_ = model_->WorkerOn(plan_.device);
  } else if (plan_.loads() && model_->WorkerOn(plan_.device) == nullptr) {
    auto started =
        store_.StartWorker(*model_, plan_.device, job->attempt.slots[WholePlan::kReservationSlot]);
    if (!started.ok()) return Fail(started.status());
    awaited_ = *std::move(started);
  } else {
    return Fail(absl::OkStatus());
  }
  awaited_->AwaitTurn([self = shared_from_this()](bool granted) { self->OnTurn(granted); });
}

void WholeCall::Cancel() {
  if (worker_ == nullptr) return;
  store_.executor().PostAfter(kCancelPatience, [self = shared_from_this()] {
    if (self->worker_ != nullptr) self->worker_->Kill();
  });
}

void WholeCall::Ask(const WorkerRequest& request, void (WholeCall::*next)(StageDone&)) {
  worker_->Ask(request,
               [self = shared_from_this(), next](StageDone done) { ((*self).*next)(done); });
}

void WholeCall::OnTurn(bool granted) {
  if (granted) worker_ = awaited_;
  awaited_ = nullptr;
  if (!granted || job_->finished()) return Fail(absl::OkStatus());
  if (worker_->loaded) return Call();
  const DeviceInfo& device = store_.pool().inventory().devices[plan_.device];
  const ModelContent& content = *model_->content;
  LoadModel load{.most_bytes = worker_->reservation()->bytes - plan_.overhead,
                 .on_card = device.card.has_value(),
                 .threads = std::max(device.cores.threads, 1)};
  for (const ModelContent::File& file : content.files) {
    load.files.push_back({file.name, worker_->Share(*content.block, file.offset, file.bytes)});
  }
  Ask(load, &WholeCall::OnLoaded);
}

void WholeCall::OnLoaded(StageDone& done) {
  if (done.outcome != StageDone::Outcome::kOk) {
    worker_->Stop();
    return OnWorkerFailed(done, "INVALID_MODEL", "ONNX Runtime could not load it");
  }
  worker_->loaded = true;
  worker_->cpu_ops = std::move(done.cpu_ops);
  // It counts from the worker's start, since that is what a further replica would cost.
  model_->load_seconds = ToSeconds(store_.executor().Now() - worker_->last_used);
  done_.start_nanoseconds = done.start_nanoseconds;
  done_.seconds = done.seconds;
  job_->finished() ? Fail(absl::OkStatus()) : Call();
}

void WholeCall::Call() {
  const Graph& graph = *job_->request.graph;
  if (!worker_->cpu_ops.empty()) {
    const std::string& device = store_.pool().inventory().devices[plan_.device].name;
    const std::string ops = absl::StrJoin(worker_->cpu_ops, ", ");
    const std::string problem = absl::StrCat("ONNX Runtime has no GPU kernel for its ", ops);
    if (plan_.pinned) {
      return Fail(MakeError(absl::StatusCode::kFailedPrecondition, "UNSUPPORTED_OPS",
                            absl::StrCat(problem, ", so it cannot stay on ", device,
                                         "; allow soft placement to run those on the CPU"),
                            {{"device", device}, {"ops", ops}}));
    }
    warnings_ = {
        absl::StrCat(graph.Describe(graph.nodes.size() - 1), " ran partly on the CPU: ", problem)};
  }
  const ModelContent& content = *model_->content;
  CallModel call;
  for (size_t i = 0; i < plan_.inputs.size(); ++i) {
    const auto& [type, feed, address] = plan_.inputs[i];
    const Block& block =
        feed == kNone ? *job_->attempt.slots[address.slot] : *job_->feeds[feed].block;
    call.inputs.push_back(
        {content.inputs[i].name, type, worker_->Share(block, address.offset, ByteSize(type))});
  }
  for (const Output& output : graph.outputs) {
    call.outputs.push_back(content.outputs[output.port.output].name);
  }
  Ask(call, &WholeCall::OnCalled);
}

void WholeCall::OnCalled(StageDone& done) {
  if (done.outcome != StageDone::Outcome::kOk) {
    return OnWorkerFailed(done, "MODEL_FAILED", "ONNX Runtime failed");
  }
  Model::Experience& experience = Experience();
  experience.seconds =
      experience.seconds == 0 ? done.seconds : (experience.seconds + done.seconds) / 2;
  model_->last_call_seconds = done.seconds;
  if (done.seconds > WholePlan::kSlowCallSeconds && !plan_.warning_if_slow.empty()) {
    warnings_ = {plan_.warning_if_slow};
  }
  if (done_.seconds == 0) done_.start_nanoseconds = done.start_nanoseconds;
  done_.seconds += done.seconds;
  done_.outputs = std::move(done.outputs);

  session_ = job_->request.accept_shared_memory ? job_->request.caller.session : nullptr;
  std::vector<Ledger::Request> requests;
  int shared_outputs = 0;
  experience.output_bytes = 0;
  output_types_.clear();
  for (const ModelOutput& output : done_.outputs) {
    const int64_t bytes = ByteSize(output_types_.emplace_back(output.type));
    const bool shared = session_ != nullptr && session_->open && bytes >= kLeastSharedBytes &&
                        shared_outputs++ < kMaxSharedOutputs;
    requests.push_back({BufferBytes(bytes), shared ? session_->id : kNoSession});
    experience.output_bytes += bytes;
  }
  store_.AllocateOnHost(std::move(requests), [self = shared_from_this()](auto blocks) {
    self->OnRoom(std::move(blocks));
  });
}

void WholeCall::OnRoom(absl::StatusOr<std::vector<BlockRef>> blocks) {
  if (!blocks.ok()) {
    worker_->Stop();
    return Fail(WithContext(blocks.status(), "its outputs"));
  }
  DeliverOutputs order;
  for (int32_t i = 0; i < std::ssize(*blocks); ++i) {
    const BlockRef& block = (*blocks)[i];
    const int64_t bytes = ByteSize(output_types_[i]);
    outputs_.push_back({i, {block, {block->data(), static_cast<size_t>(bytes)}}});
    if (bytes > kMaxAnsweredOutputBytes) {
      order.places.push_back(worker_->Share(*block, 0, bytes));
    } else {
      done_.outputs[i].bytes.copy(reinterpret_cast<char*>(block->data()), bytes);
    }
  }
  order.places.empty() ? End() : Ask(order, &WholeCall::OnDelivered);
}

void WholeCall::OnDelivered(StageDone& done) {
  done.outcome == StageDone::Outcome::kOk ? End() : OnWorkerFailed(done, "", "");
}

void WholeCall::OnWorkerFailed(const StageDone& done, std::string_view reason,
                               std::string_view context) {
  const std::string& device = store_.pool().inventory().devices[plan_.device].name;
  if (done.outcome == StageDone::Outcome::kBadData) {
    return Fail(InvalidArgument(reason, absl::StrCat(context, ": ", done.message),
                                {{"model", model_->content->id}}));
  }
  const int64_t budget = worker_->reservation() == nullptr ? 0 : worker_->reservation()->bytes;
  worker_->Stop();
  if (done.outcome != StageDone::Outcome::kOutOfMemory) {
    if (!job_->finished() && ++workers_lost_ < kMostWorkersLost) {
      job_->warnings.push_back(
          absl::StrCat("the job was placed again, as on ", device, ", ", done.message));
      return Fail(absl::OkStatus());
    }
    return Fail(MakeError(absl::StatusCode::kAborted, "WORKER_FAILED",
                          absl::StrCat("on ", device, ", ", done.message,
                                       ". The job has lost too many workers to be placed again"),
                          {{"device", device}}));
  }
  if (budget < plan_.most_budget) {
    Experience().least_budget = std::min(kBudgetGrowth * budget, plan_.most_budget);
    return Fail(absl::OkStatus());
  }
  // Other values of these types may need less.
  Experience().least_budget = 0;
  Fail(MakeError(
      absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
      absl::StrCat("out of memory on ", device, ": it needs more than the ", BytesText(budget),
                   " (", budget, " bytes) that there is; use smaller inputs, or run it op by op"),
      {{"device", device}, {"available_bytes", absl::StrCat(budget)}}));
}

// With OK, the job is planned again.
void WholeCall::Fail(const absl::Status& failure) {
  const Graph& graph = *job_->request.graph;
  failure_ = failure;
  if (failure.ok() && ++tries_ > kMostTries) {
    failure_ = MakeError(absl::StatusCode::kAborted, "WORKER_FAILED",
                         "its workers keep being stopped to make room; send fewer jobs at once");
  }
  failure_ = graph.Blame(graph.nodes.size() - 1, failure_);
  done_.outcome = StageDone::Outcome::kFailed;
  outputs_.clear();
  End();
}

void WholeCall::End() {
  job_ = nullptr;
  done_.outputs.clear();
  // Posted, since the scheduler may be in the middle of sending this very stage.
  store_.executor().Post([on_done = std::move(on_done_), done = std::move(done_),
                          worker = std::exchange(worker_, nullptr)]() mutable {
    if (worker != nullptr) worker->EndTurn();
    on_done(done);
  });
}

void WholeCall::Complete(JobResult& result) {
  result.outputs = std::move(outputs_);
  result.warnings.insert(result.warnings.end(), warnings_.begin(), warnings_.end());
  for (JobResult::Output& output : result.outputs) {
    const Slab& slab = *output.data.block->slab;
    if (slab.session == kNoSession || !session_->open) continue;
    session_->segments.emplace(output.segment = slab.id, output.data.block);
  }
}

Model::Experience& WholeCall::Experience() {
  model_->experience.Insert(plan_.signature, {}, 1);
  return *model_->experience.Find(plan_.signature);
}

}  // namespace gpuyard::server
