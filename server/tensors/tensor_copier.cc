#include "server/tensors/tensor_copier.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// It stays out of the history of jobs.
struct CopyObserver final : JobObserver {
  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    if (on_admitted != nullptr) on_admitted(feeds[0]);
  }
  bool TakeRecord(const JobRecord& /*record*/) override { return true; }
  void OnFinished(absl::StatusOr<JobResult> result) override { on_finished(std::move(result)); }

  std::function<void(HostBytes)> on_admitted;
  std::function<void(absl::StatusOr<JobResult>)> on_finished;
};

// A job whose one input is its output.
absl::StatusOr<JobRequest> CopyRequest(const std::string& owner, JobInput input) {
  const std::string dtype(DTypeName(input.type.dtype));
  JobRequest request{.caller = {owner}, .inputs = {std::move(input)}};
  ASSIGN_OR_RETURN(
      request.graph,
      CheckGraph({.nodes = {{.name = "tensor", .op = "Input", .attributes = {{"dtype", {dtype}}}}},
                  .outputs = {"tensor"}},
                 absl::StrCat("copy/", dtype)));
  return request;
}

template <typename Callback, typename Value>
void PostAnswer(Executor& executor, Callback callback, Value value) {
  executor.Post([callback = std::move(callback), value = std::move(value)] { callback(value); });
}

}  // namespace

void TensorCopier::ToHost(const Resident& tensor, OnDownloaded on_downloaded) {
  if (tensor.in_memory() && scheduler_.machine().MemoryOf(tensor.device) == kHostMemory) {
    const auto size = static_cast<size_t>(ByteSize(tensor.type));
    return PostAnswer(executor_, std::move(on_downloaded),
                      HostBytes{tensor.block, {tensor.block->data(), size}});
  }
  absl::StatusOr<JobRequest> request =
      CopyRequest(tensor.owner, {tensor.type, JobInput::InResident{tensor.id}});
  if (!request.ok()) return PostAnswer(executor_, std::move(on_downloaded), request.status());
  const auto observer = std::make_shared<CopyObserver>();
  observer->on_finished = [this, on_downloaded = std::move(on_downloaded)](const auto& result) {
    if (!result.ok()) return PostAnswer(executor_, on_downloaded, result.status());
    PostAnswer(executor_, on_downloaded, result->outputs[0].data);
  };
  scheduler_.Submit(ids_.NewId(), *std::move(request), observer);
}

void TensorCopier::ToDevice(Upload upload, OnUploaded on_uploaded) {
  absl::StatusOr<JobRequest> request =
      CopyRequest(upload.owner, {upload.type, JobInput::Streamed()});
  if (!request.ok()) return PostAnswer(executor_, std::move(on_uploaded), request.status());
  request->default_device = scheduler_.machine().devices[upload.device].name;
  request->keep = {{.output = 0, .is_cache = true}};
  // The scheduler refuses a job with any such limit as soon as it would have to wait.
  if (!upload.may_wait) request->max_seconds = std::numeric_limits<double>::max();
  const uint64_t id = ids_.NewId();
  const auto observer = std::make_shared<CopyObserver>();
  observer->on_admitted = [this, id, fill = std::move(upload.fill)](HostBytes place) {
    fill(std::move(place), [this, id](const absl::Status& status) {
      status.ok() ? scheduler_.FeedArrived(id, 0) : scheduler_.Cancel(id, status);
    });
  };
  observer->on_finished = [this, on_uploaded = std::move(on_uploaded)](const auto& result) {
    if (!result.ok()) return PostAnswer(executor_, on_uploaded, result.status());
    // Only its memory is wanted, and not one more tensor in its owner's list.
    const Resident& kept = result->kept[0];
    scheduler_.residents().Free(kept.owner, kept.id);
    PostAnswer(executor_, on_uploaded, JobInput::Held{kept.block, kept.device});
  };
  scheduler_.Submit(id, *std::move(request), observer);
}

}  // namespace gpuyard::server
