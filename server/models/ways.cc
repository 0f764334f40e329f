#include "server/models/ways.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

bool IsCard(const DeviceModel& device) { return device.is_gpu && !device.emulated; }

absl::Status Unsupported(const ModelContent& content, std::string_view cause,
                         std::string_view advice) {
  const std::string ops = absl::StrJoin(content.imported.obstacles, ", ");
  return MakeError(absl::StatusCode::kFailedPrecondition, "UNSUPPORTED_OPS",
                   absl::StrCat(cause, "it cannot run op by op because of ", ops, "; ", advice),
                   {{"model", content.id}, {"ops", ops}});
}

}  // namespace

int64_t ModelWorkerOverhead(const DeviceModel& device) {
  // An estimate for a context with cuBLAS and cuDNN.
  if (IsCard(device)) return int64_t{768} << 20;
  return device.is_gpu ? 0 : int64_t{32} << 20;
}

int64_t LeastBudget(const ModelContent& content, const DeviceModel& device) {
  constexpr int64_t kLeastWorkBytes = int64_t{2} << 20;
  // On a CPU, ONNX Runtime packs a copy of the weights for its products.
  const int64_t weights = content.bytes + (IsCard(device) ? content.bytes / 4 : content.bytes);
  return ModelWorkerOverhead(device) + RoundUp(weights, kBufferAlignment) + kLeastWorkBytes;
}

absl::StatusOr<ModelRun> ChooseWay(const ModelContent& content, std::string_view asked,
                                   bool repeats, const Constraint& constraint,
                                   const Machine& machine, const ModelStore& store) {
  const bool can_split = content.imported.obstacles.empty();
  if (asked == "split") {
    if (can_split) return ModelRun{false, "op by op, as asked"};
    return Unsupported(content, "", "run it whole");
  }
  if (repeats) {
    if (asked == "whole") return Invalid("a job that repeats cannot run a model whole");
    if (can_split) return ModelRun{false, "op by op, as the job repeats"};
    return Unsupported(content, "a job that repeats cannot run a model whole, and ",
                       "call it once for each iteration");
  }
  const std::vector<int32_t> targets = TargetDevices(constraint, machine);
  const auto runs_whole = [&](int32_t device) { return store.ObstacleOn(device).empty(); };
  if (std::ranges::none_of(targets, runs_whole)) {
    const std::string& cause = store.ObstacleOn(targets[0]);
    if (can_split && asked != "whole") return ModelRun{false, absl::StrCat("op by op, as ", cause)};
    if (constraint.devices.empty() && runs_whole(machine.first_cpu())) {
      return ModelRun{true, "whole, in ONNX Runtime"};
    }
    const std::string& device = machine.devices[targets[0]].name;
    const std::string cannot = absl::StrCat("it cannot run whole on ", device, ", as ", cause);
    if (can_split) {
      return MakeError(absl::StatusCode::kFailedPrecondition, "NO_ONNX_RUNTIME",
                       absl::StrCat(cannot, "; run it op by op"), {{"device", device}});
    }
    return Unsupported(content, absl::StrCat(cannot, ", and "),
                       "install what is missing, or pin it to the CPU");
  }
  if (asked == "whole") return ModelRun{true, "whole, in ONNX Runtime, as asked"};
  if (!can_split) {
    return ModelRun{true,
                    absl::StrCat("whole, in ONNX Runtime, as gpuyard's own ops lack ",
                                 Abbreviate(absl::StrJoin(content.imported.obstacles, ", "), 100))};
  }
  const auto capacity = [&](int32_t device) { return machine.capacity[machine.MemoryOf(device)]; };
  const int32_t largest = std::ranges::max(targets, {}, capacity);
  const int64_t budget = LeastBudget(content, machine.devices[largest]);
  if (budget <= capacity(largest)) {
    return ModelRun{true, "whole, in ONNX Runtime, as it fits on one device"};
  }
  return ModelRun{false,
                  absl::StrCat("op by op, as whole it needs ", BytesText(budget),
                               " and the largest device has ", BytesText(capacity(largest)))};
}

}  // namespace gpuyard::server
