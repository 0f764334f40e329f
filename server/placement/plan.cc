#include "server/placement/plan.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/placement/constraints.h"
#include "server/placement/model_calls.h"
#include "server/placement/split/split.h"

namespace gpuyard::server {
namespace {

absl::Status CheckLoop(const Program& program, const PlanOptions::Loop& loop) {
  const Graph& graph = *program.graph;
  for (const auto& [output, feed] : loop.carries) {
    const TensorType& made = program.tasks[program.outputs[output]].type;
    const std::optional<TensorType>& taken = program.feed_types[feed];
    if (!taken.has_value() || *taken == made) continue;
    return graph.Blame(
        graph.feeds[feed].node,
        InvalidArgument(made.dtype == taken->dtype ? "SHAPE_MISMATCH" : "DTYPE_MISMATCH",
                        absl::StrCat("it was given ", TypeText(*taken), ", but the output ",
                                     Quote(graph.outputs[output].name),
                                     " that is carried into it is ", TypeText(made))));
  }
  if (loop.until == kNone) return absl::OkStatus();
  const TensorType& until = program.tasks[program.outputs[loop.until]].type;
  if (ElementCount(until.shape) == 1) return absl::OkStatus();
  return graph.Blame(
      graph.outputs[loop.until].port.node,
      InvalidArgument("SHAPE_MISMATCH", absl::StrCat("`until` needs one element, but it is ",
                                                     TypeText(until), "; reduce it first")));
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const std::shared_ptr<const Program>& program,
                              const PlanOptions& options, const Machine& machine,
                              const Situation& situation) {
  if (options.loop.has_value()) RETURN_IF_ERROR(CheckLoop(*program, *options.loop));
  ASSIGN_OR_RETURN(Constraints constraints, ResolveConstraints(*program->graph, options, machine));
  if (program->round == nullptr)
    return FitOrSplit(program, constraints, options, machine, situation);
  NarrowForCalls(*program->graph, options, machine, constraints);
  const Round& round = *program->round;
  PlanOptions for_round = options;
  if (!round.last) for_round.deliveries.assign(round.passed.size(), PlanOptions::Delivery::kPassed);
  for_round.deliveries.resize(program->outputs.size(), PlanOptions::Delivery::kKept);
  return FitOrSplit(program, constraints, for_round, machine, situation);
}

}  // namespace gpuyard::server
