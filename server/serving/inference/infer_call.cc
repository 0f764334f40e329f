#include "server/serving/inference/infer_call.h"

#include <absl/strings/str_join.h>

#include <cstring>

#include "common/status_macros.h"
#include "server/serving/inference/matching.h"

namespace gpuyard::server {
namespace {

// A copy of more than this is made off the loop. Such an input is never part of a batch.
constexpr size_t kMaxLoopInputBytes = size_t{16} << 20;
constexpr size_t kMaxLoopOutputBytes = size_t{256} << 10;
// A protobuf message must be under 2 GiB.
constexpr size_t kMaxOutputBytes = size_t{2000} << 20;

std::string DevicesOfRun(const JobResult& result, const Machine& machine) {
  std::set<int32_t> devices;
  for (const Stage& stage : result.planned.plan->stages) {
    if (stage.lane == Lane::kCompute) devices.insert(stage.device);
  }
  // The plan is only that of the job's last round.
  for (int32_t device = 0; device < std::ssize(result.kernel_seconds); ++device) {
    if (result.kernel_seconds[device] > 0) devices.insert(device);
  }
  if (devices.empty()) devices.insert(machine.first_cpu());
  return absl::StrJoin(devices, ",", [&](std::string* out, int32_t device) {
    *out += machine.devices[device].name;
  });
}

class InferCall final : public JobObserver, public std::enable_shared_from_this<InferCall> {
 public:
  InferCall(const InferenceService::Setup& setup, uint64_t id, ServedRef model,
            InferRequest request, InferenceService::OnReply on_reply)
      : setup_(setup),
        id_(id),
        model_(std::move(model)),
        request_(std::move(request)),
        on_reply_(std::move(on_reply)) {}

  void Start(Caller caller) {
    absl::StatusOr<MatchedRequest> matched = MatchRequest(*model_, request_);
    if (!matched.ok()) {
      // It never becomes a job, so nothing else counts it.
      setup_.loop.Post([stats = model_->stats] { ++stats->failures; });
      return on_reply_(matched.status());
    }
    matched_ = *std::move(matched);
    JobRequest job;
    job.caller = std::move(caller);
    job.graph = model_->graph;
    job.served = model_;
    job.priority = matched_.priority;
    SubmitOptions options{.timeout = matched_.timeout};
    for (const auto& [type, bytes] : matched_.inputs) {
      options.request_bytes += std::ssize(bytes);
      JobInput& input = job.inputs.emplace_back(JobInput{type, JobInput::Inline{bytes}}).value();
      if (bytes.size() > kMaxLoopInputBytes) input.content = JobInput::Streamed{};
    }
    setup_.loop.Post([self = shared_from_this(), options, job = std::move(job)]() mutable {
      const InferenceService::Setup& setup = self->setup_;
      if (setup.registry.submitted() > 1) setup.loop.NoteCrowd();
      setup.jobs.Submit(self->id_, std::move(job), options, self);
    });
  }

  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    for (int32_t feed = 0; feed < std::min(std::ssize(feeds), std::ssize(matched_.inputs));
         ++feed) {
      if (matched_.inputs[feed].bytes.size() <= kMaxLoopInputBytes) continue;
      ++copies_;
      setup_.loop.Offload([self = shared_from_this(), feed, place = feeds[feed]]() mutable {
        if (place.block != nullptr) {
          std::memcpy(place.bytes.data(), self->matched_.inputs[feed].bytes.data(),
                      place.bytes.size());
        }
        place = {};
        self->setup_.loop.Post([self, feed] {
          --self->copies_;
          self->ended_.has_value() ? self->Finish()
                                   : self->setup_.jobs.FeedArrived(self->id_, feed);
        });
      });
    }
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    ended_ = result.ok() ? MakeReply(*result) : result.status();
    Finish();
  }

 private:
  // Strings are still padded in it.
  absl::StatusOr<InferReply> MakeReply(const JobResult& result) {
    InferReply reply{model_->name, absl::StrCat(model_->version), std::move(request_.id)};
    reply.parameters = {{"device", DevicesOfRun(result, setup_.machine)},
                        {"job_id", setup_.registry.NameOf(id_)}};
    if (result.batch_rows > 0) reply.parameters["batch_rows"] = result.batch_rows;
    const Plan& plan = *result.planned.plan;
    std::vector<std::string> warnings = plan.report.warnings;
    warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
    if (!warnings.empty()) reply.parameters["warnings"] = absl::StrJoin(warnings, "\n");
    for (const int32_t index : matched_.outputs) {
      const JobResult::Output& made =
          *std::ranges::find(result.outputs, index, &JobResult::Output::index);
      const TensorType& type = OutputType(result, made);
      const bool is_string = std::ranges::binary_search(plan.string_outputs, index);
      reply.outputs.push_back({model_->outputs[index].name,
                               is_string ? Datatype() : Datatype{type.dtype}, type.shape,
                               made.data.text()});
      reply.memory.push_back(made.data.block);
      output_bytes_ += made.data.bytes.size();
    }
    if (output_bytes_ <= kMaxOutputBytes) return reply;
    return InvalidArgument(
        "LIMIT_EXCEEDED",
        "the outputs are past the limit of 2,000 MiB; send fewer rows in each call",
        {{"limit", "inference_reply"}});
  }

  // The request's bytes may go once it is answered, so no copy of them may be under way.
  void Finish() {
    if (copies_ > 0) return;
    if (output_bytes_ <= kMaxLoopOutputBytes) return Reply();
    setup_.loop.Offload([self = shared_from_this()] { self->Reply(); });
  }

  void Reply() {
    absl::StatusOr<InferReply> reply = std::exchange(ended_, absl::CancelledError()).value();
    for (size_t i = 0; reply.ok() && i < reply->outputs.size(); ++i) {
      InferTensor& output = reply->outputs[i];
      if (!output.datatype.is_string()) continue;
      const auto strings =
          std::make_shared<std::string>(UnpadStrings(output.bytes, output.shape.back()));
      output.shape.pop_back();
      output.bytes = *strings;
      reply->memory[i] = strings;
    }
    std::exchange(on_reply_, nullptr)(std::move(reply));
  }

  const InferenceService::Setup& setup_;
  const uint64_t id_;
  const ServedRef model_;
  InferRequest request_;
  InferenceService::OnReply on_reply_;
  MatchedRequest matched_;
  int copies_ = 0;
  size_t output_bytes_ = 0;
  std::optional<absl::StatusOr<InferReply>> ended_;
};

}  // namespace

void StartInferCall(const InferenceService::Setup& setup, uint64_t id, Caller caller,
                    ServedRef model, InferRequest request, InferenceService::OnReply on_reply) {
  std::make_shared<InferCall>(setup, id, std::move(model), std::move(request), std::move(on_reply))
      ->Start(std::move(caller));
}

}  // namespace gpuyard::server
