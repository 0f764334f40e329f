#include "server/rpc/job_gate.h"

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/shutting_down.h"
#include "server/rpc/identity.h"

namespace gpuyard::server {
namespace {

// The length of the queue bounds what smaller requests take.
constexpr int64_t kLeastCountedBytes = 32 << 10;

}  // namespace

absl::Status JobGate::CheckQuota(const Caller& caller) const {
  if (closed_) return ShuttingDown();
  if (caller.is_admin()) return absl::OkStatus();
  const int64_t jobs = scheduler_.AttachedJobsOf(caller.user) + book_.UnfinishedOf(caller.user);
  if (jobs < options_.quota_jobs) return absl::OkStatus();
  return TryLater("QUOTA_EXCEEDED", "quota_jobs",
                  absl::StrCat(caller.user, " has ", jobs,
                               " jobs waiting or running, which is the quota (--quota-jobs)"));
}

absl::Status JobGate::Admit(JobRequest& request, int64_t bytes) {
  RETURN_IF_ERROR(CheckQuota(request.caller));
  for (const KeepRequest& keep : request.keep) {
    RETURN_IF_ERROR(
        keep.name.empty()
            ? RequireIdentity(request.caller, Identity::kForOneProcess, "keep tensors")
            : RequireIdentity(request.caller, Identity::kLasting, "keep named tensors"));
  }
  if (scheduler_.job_count() >= options_.max_jobs) {
    return TryLater("OVERLOADED", "max_jobs",
                    absl::StrCat("the server has ", scheduler_.job_count(),
                                 " jobs, which is the limit (--max-jobs)"));
  }
  if (!request.caller.is_admin()) request.resident_quota = options_.quota_resident;
  if (bytes < kLeastCountedBytes) return absl::OkStatus();
  if (request_bytes_ > 0 && request_bytes_ + bytes > options_.request_memory) {
    return TryLater("OVERLOADED", "request_memory",
                    absl::StrCat("the requests of queued jobs would take more than ",
                                 BytesText(options_.request_memory), " (--request-memory)"));
  }
  request_bytes_ += bytes;
  request.claim =
      std::shared_ptr<void>(this, [bytes](JobGate* gate) { gate->request_bytes_ -= bytes; });
  return absl::OkStatus();
}

}  // namespace gpuyard::server
