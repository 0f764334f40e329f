#include "server/tensors/keeping_service.h"

#include "server/auth/identity.h"
#include "server/tensors/keeping_job.h"

namespace gpuyard::server {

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
    observer = KeepingJob::Wrap(executor_, residents_, store_, id, request, std::move(observer));
  }
  next_.Submit(id, std::move(request), options, std::move(observer));
}

}  // namespace gpuyard::server
