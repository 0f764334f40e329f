#include "server/placement/fitting.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/placement/buffers.h"
#include "server/placement/explain.h"
#include "server/placement/placer.h"
#include "server/placement/stages.h"

namespace gpuyard::server {

absl::StatusOr<Plan> FitProgram(std::shared_ptr<const Program> program,
                                const Constraints& constraints, const PlanOptions& options,
                                const Machine& machine, const Situation& situation) {
  const Assignment assignment = Place(*program, constraints, options, machine, situation);
  Plan plan{.program = std::move(program),
            .predicted_seconds = assignment.finish_seconds,
            .has_choices = assignment.had_choices};
  AssignBuffers(FormStages(*plan.program, assignment, options, machine, plan.report.copies),
                machine, plan);
  // GPUs first: a tensor too large for its device is often too large for the host as well.
  for (auto memory = static_cast<int32_t>(plan.memory.size()); memory-- > 0;) {
    if (plan.memory[memory].bytes <= machine.capacity[memory]) continue;
    return OutOfMemory(*plan.program, machine, memory, plan.memory[memory],
                       machine.capacity[memory],
                       "in all; use smaller tensors, or spread them over more devices");
  }
  for (const int32_t output : plan.program->outputs) {
    plan.output_devices.push_back(assignment.decisions[output].device);
  }
  Explain(*plan.program, constraints, assignment, machine, plan.report);
  return plan;
}

absl::Status OutOfMemory(const Program& program, const Machine& machine, int32_t memory,
                         const Plan::MemoryUse& use, int64_t available, std::string_view cause) {
  const Task& largest = program.tasks[use.largest_task];
  const std::string& device =
      machine.devices[memory == kHostMemory ? machine.first_cpu() : Machine::GpuOf(memory)].name;
  return program.graph->Blame(
      largest.node,
      MakeError(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
                absl::StrCat("out of memory on ", device, ": its result ", TypeText(largest.type),
                             " takes ", BytesText(largest.bytes), " and the whole job needs ",
                             BytesText(use.bytes), " (", use.bytes, " bytes), but there is ",
                             BytesText(available), " (", available, " bytes) ", cause),
                {{"device", device},
                 {"needed_bytes", absl::StrCat(use.bytes)},
                 {"available_bytes", absl::StrCat(available)}}));
}

}  // namespace gpuyard::server
