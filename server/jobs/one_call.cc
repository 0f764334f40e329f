#include "server/jobs/one_call.h"

#include <absl/strings/str_cat.h>

#include <unordered_set>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {

absl::Status UseStream(std::string_view cause) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "USE_STREAM",
                   absl::StrCat(cause, "; send it to RunStream"));
}

absl::Status CheckFitsOneCall(const JobRequest& request, const PlannedJob& planned) {
  const Plan& plan = *planned.plan;
  const Program& program = *plan.program;
  int64_t returned_bytes = 0;
  std::unordered_set<int32_t> segments;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const int32_t slot = plan.outputs[i].slot;
    if (!plan.IsSegment(slot) || !segments.insert(slot).second) {
      returned_bytes += program.tasks[program.outputs[i]].bytes;
    }
  }
  for (const KeepRequest& keep : request.keep) {
    returned_bytes -= program.tasks[program.outputs[keep.output]].bytes;
  }
  if (returned_bytes > request.max_returned_bytes) {
    return UseStream(absl::StrCat("the outputs take ", BytesText(returned_bytes)));
  }
  if (planned.predicted_seconds > request.max_seconds) return UseStream("the job is not quick");
  return absl::OkStatus();
}

}  // namespace gpuyard::server
