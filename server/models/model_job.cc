#include "server/models/model_job.h"

#include <absl/strings/str_cat.h>

#include <cstring>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/folding.h"
#include "server/jobs/one_call.h"
#include "server/models/weight_sets.h"

namespace gpuyard::server {
namespace {

// A small one is inline, so that it can decide a shape.
JobInput InputFrom(const HostBytes& data, TensorType type, int32_t cpu) {
  if (ElementCount(type.shape) <= kMaxFoldedElements) {
    const std::string_view bytes(reinterpret_cast<const char*>(data.bytes.data()),
                                 data.bytes.size());
    return {std::move(type), JobInput::Inline{bytes}};
  }
  const int64_t offset = data.bytes.data() - data.block->data();
  return {std::move(type),
          JobInput::Held{PartOf(data.block, offset, std::ssize(data.bytes)), cpu, data.block}};
}

}  // namespace

ModelJob::ModelJob(Scheduler& scheduler, ModelStore& store, uint64_t id, JobRequest request,
                   std::vector<Call> calls, std::shared_ptr<JobObserver> observer, Action on_ended)
    : scheduler_(scheduler),
      store_(store),
      id_(id),
      request_(std::move(request)),
      calls_(std::move(calls)),
      observer_(std::move(observer)),
      on_ended_(std::move(on_ended)),
      arrival_(store.executor().Now()) {
  for (const Call& call : calls_) store_.BeginJob(*call.model);
}

void ModelJob::Start(std::shared_ptr<const Layout> layout) {
  layout_ = std::move(layout);
  values_.resize(layout_->value_count);
  for (size_t feed = 0; feed < request_.inputs.size(); ++feed) {
    values_[feed].input = request_.inputs[feed];
  }
  if (!layout_->is_ordinary() || plans_only()) {
    joined_.emplace(*layout_, scheduler_.machine(), request_.trace);
  }
  StartPart(/*frugal=*/false);
}

void ModelJob::Cancel(const absl::Status& cause) {
  scheduler_.Cancel(id_, cause);
  // It may have been between two parts.
  if (observer_ != nullptr) End(cause);
}

void ModelJob::StartPart(bool frugal) {
  if (observer_ == nullptr) return;
  JobRequest request = RequestForPart();
  for (size_t feed = 0; feed < request.inputs.size(); ++feed) {
    const std::optional<JobInput>& input = request.inputs[feed];
    if (!input.has_value() || std::ranges::count(input->type.shape, kUnknownSize) == 0) continue;
    return End(request.graph->Blame(
        request.graph->feeds[feed].node,
        InvalidArgument("SHAPE_NOT_STATIC",
                        "the model does not state this output's shape, so what follows it is "
                        "planned only once it has run; run the job, or plan it op by op")));
  }
  AddWeights(request, frugal);
  whole_call_ = part().whole_call == kNone
                    ? nullptr
                    : std::make_shared<WholeCall>(store_, calls_[part().whole_call].model);
  request.call = whole_call_;
  admitted_ = false;
  part_arrival_ = store_.executor().Now();
  if (!plans_only()) return scheduler_.Submit(id_, std::move(request), shared_from_this());
  scheduler_.PlanOnly(std::move(request), [self = shared_from_this()](auto planned) {
    if (!planned.ok()) return self->OnFinished(planned.status());
    self->OnFinished(JobResult{.planned = *std::move(planned)});
  });
}

JobRequest ModelJob::RequestForPart() const {
  JobRequest request = request_;
  request.graph = part().graph;
  request.part = static_cast<int32_t>(part_);
  request.may_overwrite_segments = false;  // The job may hand an input on, or back.
  request.inputs.clear();
  for (const int32_t value : part().feed_values) request.inputs.push_back(values_[value].input);
  request.keep.resize(part().kept_outputs.size());
  for (size_t i = 0; i < request.keep.size(); ++i) request.keep[i].output = part().kept_outputs[i];
  // Only the last part's outputs all go to the caller, and only the first can be sent again freely.
  const JobRequest unlimited;
  if (part_ + 1 < layout_->parts.size()) {
    request.accept_shared_memory = false;
    request.max_returned_bytes = unlimited.max_returned_bytes;
  }
  if (part_ > 0) request.max_seconds = unlimited.max_seconds;
  return request;
}

const Weight& ModelJob::WeightOf(const Layout::WeightFeed& feed) const {
  return calls_[feed.call].model->content->imported.weights[feed.weight];
}

void ModelJob::AddWeights(JobRequest& request, bool frugal) {
  loading_.clear();
  std::map<int32_t, WeightSet*> sets;
  for (const Layout::WeightFeed& feed : part().weights) {
    if (frugal || sets.contains(feed.call)) continue;
    const Call& call = calls_[feed.call];
    sets[feed.call] = ChooseWeightSet(*call.model, call.constraint, scheduler_.CurrentMachine(),
                                      scheduler_.workload(), !plans_only());
  }
  const bool at_hand =
      !sets.empty() && std::ranges::all_of(sets, [](auto it) { return it.second; });
  // A job that repeats loads them once anyway.
  const bool keeps = !frugal && part().keeping != nullptr && !request.loop.has_value();
  weights_ = at_hand ? Weights::kFromReplicas : keeps ? Weights::kKeeping : Weights::kPassing;
  if (weights_ == Weights::kKeeping) request.graph = part().keeping;
  auto output = static_cast<int32_t>(part().graph->outputs.size());
  for (const Layout::WeightFeed& feed : part().weights) {
    JobInput& input = request.inputs[feed.feed].emplace(JobInput{WeightOf(feed).type});
    WeightSet* set = at_hand ? sets[feed.call] : nullptr;
    if (set != nullptr && set->weights[feed.weight].block != nullptr) {
      set->last_used = store_.executor().Now();
      input.content = set->weights[feed.weight];
      continue;
    }
    // As a stream, so that copying them holds up no other job.
    input.content = JobInput::Streamed();
    loading_.push_back(feed);
    if (weights_ == Weights::kKeeping)
      request.keep.push_back({.output = output++, .is_cache = true});
  }
}

void ModelJob::OnWaiting(int32_t position, const std::string& detail) {
  observer_->OnWaiting(position, detail);
}

void ModelJob::OnAdmitted(const std::vector<HostBytes>& feeds) {
  admitted_ = true;
  if (part_ == 0) observer_->OnAdmitted(feeds);
  if (loading_.empty()) return;
  store_.executor().Offload([self = shared_from_this(), feeds, loading = loading_] {
    for (const Layout::WeightFeed& feed : loading) {
      const std::span<std::byte> place = feeds[feed.feed].bytes;
      if (!place.empty())
        std::memcpy(place.data(), self->WeightOf(feed).bytes.data(), place.size());
      self->store_.executor().Post(
          [self, feed] { self->scheduler_.FeedArrived(self->id_, feed.feed); });
    }
  });
}

void ModelJob::OnProgress(const JobProgress& progress) {
  if (layout_->parts.size() == 1) return observer_->OnProgress(progress);
  observer_->OnProgress({(static_cast<double>(part_) + progress.fraction) /
                         static_cast<double>(layout_->parts.size())});
}

bool ModelJob::TakeRecord(const JobRecord& record) {
  const std::optional<JobRecord> earlier = std::exchange(record_, record);
  record_->arrival = arrival_;
  record_->nodes = std::ssize(layout_->graph->nodes);
  if (!earlier.has_value()) return true;
  record_->wait_seconds += earlier->wait_seconds;
  record_->run_seconds += earlier->run_seconds;
  record_->predicted_seconds += earlier->predicted_seconds;
  record_->gpu_seconds += earlier->gpu_seconds;
  if (record_->fallback_cause.empty()) record_->fallback_cause = earlier->fallback_cause;
  std::set<int32_t> devices(record.devices.begin(), record.devices.end());
  devices.insert(earlier->devices.begin(), earlier->devices.end());
  record_->devices.assign(devices.begin(), devices.end());
  return true;
}

void ModelJob::OnFinished(absl::StatusOr<JobResult> result) {
  const auto start_soon = [this](bool frugal) {
    store_.executor().Post([self = shared_from_this(), frugal] { self->StartPart(frugal); });
  };
  if (absl::IsResourceExhausted(result.status()) && !admitted_ && weights_ != Weights::kPassing) {
    return start_soon(/*frugal=*/true);
  }
  if (!result.ok()) return End(result.status());
  if (weights_ == Weights::kKeeping && !plans_only()) KeepWeights(*result);
  if (!joined_.has_value()) return End(std::move(result));
  const std::vector<TensorType> types = OutputTypes(*result);
  joined_->Add(part(), *result, types, ToSeconds(part_arrival_ - arrival_));
  TakeOutputs(*result, types);
  if (++part_ < layout_->parts.size()) return start_soon(/*frugal=*/false);
  End(JoinResults(std::move(result->kept)));
}

// They were kept as resident tensors, which are for users to see.
void ModelJob::KeepWeights(JobResult& result) {
  const size_t first = result.kept.size() - loading_.size();
  std::map<int32_t, WeightSet> sets;
  for (size_t i = 0; i < loading_.size(); ++i) {
    const Resident& kept = result.kept[first + i];
    WeightSet& set = sets[loading_[i].call];
    set.weights.resize(calls_[loading_[i].call].model->content->imported.weights.size());
    set.weights[loading_[i].weight] = {kept.block, kept.device};
    set.devices.insert(kept.device);
    set.last_used = store_.executor().Now();
    scheduler_.residents().Free(kept.owner, kept.id);
  }
  result.kept.resize(first);
  for (auto& [call, set] : sets) AddWeightSet(*calls_[call].model, std::move(set));
}

std::vector<TensorType> ModelJob::OutputTypes(const JobResult& result) const {
  if (whole_call_ != nullptr) return whole_call_->output_types();
  const Program& program = *result.planned.plan->program;
  std::vector<TensorType> types;
  types.reserve(part().output_values.size());
  for (size_t i = 0; i < part().output_values.size(); ++i) {
    types.push_back(program.tasks[program.outputs[i]].type);
  }
  return types;
}

void ModelJob::TakeOutputs(JobResult& result, const std::vector<TensorType>& types) {
  for (Value& value : values_) {
    // A stream can be read only once.
    if (value.input && std::holds_alternative<JobInput::Streamed>(value.input->content)) value = {};
  }
  for (size_t i = 0; i < types.size(); ++i) {
    std::optional<JobInput>& input = values_[part().output_values[i]].input;
    if (plans_only() || !input.has_value()) input = JobInput{types[i]};
    input->type = types[i];
  }
  for (JobResult::Output& output : result.outputs) {
    const int32_t cpu = scheduler_.machine().first_cpu();
    values_[part().output_values[output.index]] = {InputFrom(output.data, types[output.index], cpu),
                                                   output};
  }
  if (part_ + 1 == layout_->parts.size()) return;
  const std::vector<int32_t>& wanted = layout_->parts[part_ + 1].feed_values;
  for (const int32_t value : part().feed_values) {
    if (std::ranges::count(wanted, value) == 0) values_[value] = {};
  }
}

absl::StatusOr<JobResult> ModelJob::JoinResults(std::vector<Resident> kept) {
  std::vector<TensorType> types;
  std::vector<JobResult::Output> outputs;
  int64_t travelling_bytes = 0;
  for (int32_t i = 0; i < std::ssize(layout_->output_values); ++i) {
    Value& value = values_[layout_->output_values[i]];
    types.push_back(value.input->type);
    if (plans_only() || std::ranges::count(request_.keep, i, &KeepRequest::output) > 0) continue;
    if (value.made.data.block == nullptr) {
      return Invalid("the output ", Quote(layout_->graph->outputs[i].name),
                     " is kept under another name; list it once");
    }
    // Two outputs may be one tensor, and only one can have its segment.
    outputs.push_back({i, value.made.data, std::exchange(value.made.segment, 0)});
    if (outputs.back().segment == 0) travelling_bytes += std::ssize(value.made.data.bytes);
  }
  if (travelling_bytes > request_.max_returned_bytes) {
    for (const Resident& resident : kept) {
      // A repeated request gets the tensors of the first, which must stay.
      if (resident.job == id_) scheduler_.residents().Free(resident.owner, resident.id);
    }
    for (const JobResult::Output& output : outputs) {
      if (output.segment != 0) request_.caller.session->segments.erase(output.segment);
    }
    return UseStream(absl::StrCat("the outputs take ", BytesText(travelling_bytes)));
  }
  JobResult result = std::move(*joined_).Finish(std::move(types));
  result.outputs = std::move(outputs);
  result.kept = std::move(kept);
  return result;
}

void ModelJob::End(absl::StatusOr<JobResult> result) {
  const std::shared_ptr<ModelJob> self = shared_from_this();
  values_.clear();
  whole_call_ = nullptr;
  for (const Call& call : calls_) store_.EndJob(*call.model);
  if (record_.has_value()) {
    record_->status = result.status();
    scheduler_.Publish(*record_);
  }
  on_ended_();
  std::exchange(observer_, nullptr)->OnFinished(std::move(result));
}

}  // namespace gpuyard::server
