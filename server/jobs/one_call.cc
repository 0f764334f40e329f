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
  const bool returns = program.round == nullptr || program.round->last;
  for (size_t i = 0; returns && i < program.graph->outputs.size(); ++i) {
    const int32_t slot = plan.outputs[i].slot;
    if (!plan.IsSegment(slot) || !segments.insert(slot).second) {
      returned_bytes += program.tasks[program.outputs[i]].bytes;
    }
  }
  for (const KeepRequest& keep : request.keep) {
    if (returns) returned_bytes -= program.tasks[program.outputs[keep.output]].bytes;
  }
  // Before the last round, the room for whole models' outputs is a guess of twice their size.
  const bool shares = request.accept_shared_memory && request.caller.session != nullptr;
  for (size_t i = 0; !returns && !shares && i < program.round->passed.size(); ++i) {
    const Task& task = program.tasks[program.outputs[i]];
    if (task.kind == Task::Kind::kResult) returned_bytes += task.bytes / 2;
  }
  if (returned_bytes > request.max_returned_bytes) {
    return UseStream(absl::StrCat("the outputs take ", BytesText(returned_bytes)));
  }
  const auto is_piece = [](const Stage& stage) { return stage.piece_end > 0; };
  if (request.max_returned_bytes != std::numeric_limits<int64_t>::max() &&
      std::ranges::any_of(plan.stages, is_piece)) {
    return UseStream("a large output leaves its card in pieces");
  }
  if (planned.predicted_seconds > request.max_seconds) return UseStream("the job is not quick");
  return absl::OkStatus();
}

}  // namespace gpuyard::server
