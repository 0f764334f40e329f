#include "server/jobs/stage_error.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpuyard/errors.h"

namespace gpuyard::server {

absl::Status InputsLost(const std::string& device, std::string_view cause) {
  return MakeError(absl::StatusCode::kAborted, "INPUTS_LOST",
                   absl::StrCat(device, " failed (", cause,
                                "), and the server no longer has the job's inputs; send it again"),
                   {{"device", device}});
}

absl::Status StageError(const Plan& plan, const Stage& stage, const StageDone& done,
                        const Machine& machine) {
  const Program& program = *plan.program;
  const std::string& device = machine.devices[stage.device].name;
  const std::string& outsiders = machine.devices[stage.device].outside_users;
  const int64_t step = std::clamp<int64_t>(done.step, 0, std::ssize(stage.steps) - 1);
  const int32_t node = program.tasks[stage.step_tasks[step]].node;
  switch (done.outcome) {
    case StageDone::Outcome::kOutOfMemory:
      return program.graph->Blame(
          node,
          MakeError(
              absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
              absl::StrCat("out of memory on ", device, ": ", done.message,
                           outsiders.empty() ? ". Another program is probably using the device"
                                             : ". The device is also used by ",
                           outsiders),
              {{"device", device},
               {"needed_bytes", absl::StrCat(plan.memory[machine.MemoryOf(stage.device)].bytes)}}));
    case StageDone::Outcome::kBadData:
      // It was read from the device's memory, which a failing card may fill with anything.
      if (done.fault.node >= 0 && done.fault.node < std::ssize(program.graph->nodes)) {
        return FaultError(*program.graph, done.fault);
      }
      return MakeError(absl::StatusCode::kInternal, "KERNEL_FAILED",
                       absl::StrCat(device,
                                    " reported a fault in a node that the graph lacks, so "
                                    "its memory cannot be trusted; see `gpuyard doctor`"),
                       {{"device", device}});
    case StageDone::Outcome::kFatal:
      return MakeError(
          absl::StatusCode::kAborted, "WORKER_FAILED",
          absl::StrCat(device, " failed at about ", program.graph->Describe(node), ": ",
                       done.message, ". The job has lost too many workers to be placed again"),
          {{"device", device}});
    default:
      return program.graph->Blame(
          node, MakeError(absl::StatusCode::kInternal, "KERNEL_FAILED",
                          absl::StrCat("on ", device, ", ", done.message), {{"device", device}}));
  }
}

}  // namespace gpuyard::server
