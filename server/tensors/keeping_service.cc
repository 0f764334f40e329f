#include "server/tensors/keeping_service.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "server/auth/identity.h"
#include "server/jobs/fingerprint.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::milliseconds kDigestPause{5};

// Stands between a job that keeps tensors and its observer. It holds the result back until it knows
// that the request id is not another request's, and until the named tensors are on the disk. If
// either fails, the job keeps nothing. Use it only from the executor's actions.
class KeepingJob final : public ForwardingObserver,
                         public std::enable_shared_from_this<KeepingJob> {
 public:
  KeepingJob(Executor& executor, Residents& residents, TensorStore& store, uint64_t id,
             const JobRequest& request, std::shared_ptr<JobObserver> observer)
      : ForwardingObserver(std::move(observer)),
        executor_(executor),
        residents_(residents),
        store_(store),
        id_(id),
        caller_(request.caller),
        request_id_(request.request_id),
        digests_(request.digests),
        computation_(Computation::OfKeeping(request)) {
    const Graph& graph = *request.graph;
    for (const KeepRequest& keep : request.keep) {
      const Node& node = graph.nodes[graph.outputs[keep.output].port.node];
      kept_feeds_.push_back(request.loop.has_value() ? kNone : node.feed);
    }
  }

  // An input that cannot be found is passed over, since the scheduler is about to refuse the job.
  void DigestInputs(const JobRequest& request) {
    for (int32_t feed = 0; feed < std::ssize(request.inputs); ++feed) {
      const std::optional<JobInput>& input = request.inputs[feed];
      if (!input.has_value()) continue;
      if (const auto* resident = std::get_if<JobInput::InResident>(&input->content)) {
        const Resident* tensor = residents_.Get(caller_.user, resident->id);
        if (tensor != nullptr && !tensor->digest.empty()) digests_->SetDigest(feed, tensor->digest);
      }
      const auto* segment = std::get_if<JobInput::InSegment>(&input->content);
      if (segment == nullptr || caller_.session == nullptr) continue;
      const auto found = caller_.session->segments.find(segment->id);
      const int64_t bytes = ByteSize(input->type);
      if (found == caller_.session->segments.end() || bytes > found->second->bytes) continue;
      ++segments_left_;
      HostBytes data{found->second, {found->second->data(), static_cast<size_t>(bytes)}};
      executor_.Offload([self = shared_from_this(), feed, data = std::move(data)]() mutable {
        self->digests_->Append(feed, std::exchange(data, {}).text());
        Executor& executor = self->executor_;
        executor.Post([self = std::move(self)] {
          if (--self->segments_left_ == 0 && self->succeeded_) self->CheckRequestId();
        });
      });
    }
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    if (!result.ok()) return next().OnFinished(std::move(result));
    succeeded_ = true;
    result_ = *std::move(result);
    // A lease must not have to wait for the disk to get this memory.
    for (Resident& kept : result_.kept) kept.block = nullptr;
    if (digests_ == nullptr) return Save();
    if (segments_left_ == 0) CheckRequestId();
  }

 private:
  void CheckRequestId() {
    for (const Resident& kept : result_.kept) {
      if (kept.job == id_) continue;
      const Resident* earlier = residents_.Get(kept.owner, kept.id);
      if (earlier == nullptr) {
        return End(absl::UnavailableError(
            "the tensor that an earlier call with this request id kept has just gone; call again"));
      }
      // The job that made it is still digesting its own inputs.
      if (earlier->fingerprint.empty()) {
        return executor_.PostAfter(kDigestPause,
                                   [self = shared_from_this()] { self->CheckRequestId(); });
      }
    }
    const std::string fingerprint = computation_.Fingerprint(*digests_);
    if (const absl::Status same = CompareWithEarlier(fingerprint); !same.ok()) return End(same);
    for (size_t i = 0; i < result_.kept.size(); ++i) {
      if (result_.kept[i].job != id_) continue;
      residents_.SetDigests(caller_.user, result_.kept[i].id, fingerprint,
                            kept_feeds_[i] == kNone ? "" : digests_->Of(kept_feeds_[i]));
    }
    Save();
  }

  // Compares the request with those that have kept tensors under its id. A job that has yet to give
  // its tensors a fingerprint will compare itself with this one.
  absl::Status CompareWithEarlier(const std::string& fingerprint) {
    for (const Resident* earlier : residents_.KeptBy(caller_.user, request_id_)) {
      if (earlier->fingerprint.empty() || earlier->fingerprint == fingerprint) continue;
      return RequestIdReused(request_id_, absl::StrCat("made the tensor ", Quote(earlier->id)),
                             {{"tensor", earlier->id}});
    }
    return absl::OkStatus();
  }

  void Save() {
    const auto is_named = [](const Resident& kept) { return !kept.name.empty(); };
    if (std::ranges::none_of(result_.kept, is_named)) return End(absl::OkStatus());
    store_.Save(result_.kept,
                [self = shared_from_this()](const absl::Status& status) { self->End(status); });
  }

  void End(const absl::Status& status) {
    if (status.ok()) return next().OnFinished(std::move(result_));
    for (const Resident& kept : result_.kept) {
      if (kept.job == id_) residents_.Free(kept.owner, kept.id);
    }
    for (const JobResult::Output& output : result_.outputs) {
      if (output.segment != 0) caller_.session->segments.erase(output.segment);
    }
    result_ = {};
    next().OnFinished(status);
  }

  Executor& executor_;
  Residents& residents_;
  TensorStore& store_;
  const uint64_t id_;
  const Caller caller_;
  const std::string request_id_;

  const std::shared_ptr<InputDigests> digests_;  // Null if the request has no id.
  Computation computation_;
  std::vector<int32_t> kept_feeds_;  // For each kept output, the feed that it is, or kNone.
  int32_t segments_left_ = 0;        // To digest.

  bool succeeded_ = false;
  JobResult result_;
};

}  // namespace

void KeepingService::Submit(uint64_t id, JobRequest request, const SubmitOptions& options,
                            std::shared_ptr<JobObserver> observer) {
  for (const KeepRequest& keep : request.keep) {
    const absl::Status allowed =
        keep.name.empty()
            ? RequireIdentity(request.caller, Identity::kForOneProcess, "keep tensors")
            : RequireIdentity(request.caller, Identity::kLasting, "keep named tensors");
    if (!allowed.ok()) return observer->OnFinished(allowed);
  }
  if (!request.keep.empty()) {
    // Its segments are digested while it runs.
    request.may_overwrite_segments = false;
    auto job = std::make_shared<KeepingJob>(executor_, residents_, store_, id, request,
                                            std::move(observer));
    if (request.digests != nullptr) job->DigestInputs(request);
    observer = std::move(job);
  }
  next_.Submit(id, std::move(request), options, std::move(observer));
}

}  // namespace gpuyard::server
