#include "server/serving/batching/batch_limits.h"

#include "server/placement/constraints.h"

namespace gpuyard::server {
namespace {

// A replica that was made for a single call has this much to work in, or an eighth of its device.
// A batch that needed more would have the model loaded again.
constexpr int64_t kReplicaWorkBytes = int64_t{256} << 20;
// This allows for four of the largest tensor, as the forecast of a call does.
constexpr double kWorkBytesForEach = 16;
constexpr double kWidestElementBytes = 8;
// Predictions err, and a reply takes time too.
constexpr double kDeadlineMargin = 1.5;

}  // namespace

DeviceRoom FindDeviceRoom(const ModelCall& call, const Machine& machine) {
  const JobRequest& request = call.request;
  const Graph& graph = call.named.has_value() ? *call.named->model->body : *request.graph;
  PlanOptions options{.default_device = request.default_device,
                      .soft_placement = request.soft_placement};
  if (call.named.has_value() && options.default_device.empty()) {
    options.default_device = call.named->model->device;
  }
  DeviceRoom room{.work_bytes = kReplicaWorkBytes};
  const absl::StatusOr<Constraints> constraints = ResolveConstraints(graph, options, machine);
  if (!constraints.ok()) return room;
  const int32_t node =
      graph.model_calls.empty() ? graph.outputs[0].port.node : graph.model_calls.back();
  int64_t count = 0;
  for (const int32_t device : TargetDevices(constraints->Of(graph.nodes[node].group), machine)) {
    if (!machine.devices[device].takes_jobs()) continue;
    ++count;
    room.work_bytes = std::min(room.work_bytes, machine.capacity[machine.MemoryOf(device)] / 8);
  }
  room.count = std::max<int64_t>(count, 1);
  return room;
}

int64_t MostRowsWith(const ModelCall& first, const DeviceRoom& room) {
  const ShapeGroup& group = *first.group;
  const double work_bytes = kWorkBytesForEach * std::max(group.answer->most_elements, 1.0);
  int64_t most =
      std::min({group.costs.MostRows(first.rows), kMaxBatchBytes / first.row_bytes,
                static_cast<int64_t>(static_cast<double>(room.work_bytes) / work_bytes)});
  if (first.named.has_value() && first.named->model->max_batch_size > 0) {
    most = std::min(most, first.named->model->max_batch_size);
  }
  return most;
}

bool FitsInReply(const ModelCall& call) {
  return kWidestElementBytes * call.group->answer->output_elements *
             static_cast<double>(call.rows) <=
         static_cast<double>(call.request.max_returned_bytes);
}

double SecondsAllowed(const ModelCall& call, Clock::time_point now) {
  constexpr double kNoLimit = std::numeric_limits<double>::infinity();
  if (call.deadline == Clock::time_point::max()) return kNoLimit;
  const double left = ToSeconds(call.deadline - now);
  return left < call.group->costs.Predict(call.rows) ? kNoLimit : left / kDeadlineMargin;
}

bool MayMissDeadline(const ModelCall& call, Clock::time_point start, double seconds) {
  return start + FromSeconds(kDeadlineMargin * seconds) > call.deadline;
}

}  // namespace gpuyard::server
