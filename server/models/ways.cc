#include "server/models/ways.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/models/forecast.h"

namespace gpuyard::server {
namespace {

absl::Status Unsupported(const ModelContent& content, std::string_view cause,
                         std::string_view advice) {
  const std::string ops = absl::StrJoin(content.imported.obstacles, ", ");
  return MakeError(absl::StatusCode::kFailedPrecondition, "UNSUPPORTED_OPS",
                   absl::StrCat(cause, "it cannot run op by op because of ", ops, "; ", advice),
                   {{"model", content.id}, {"ops", ops}});
}

// ONNX Runtime has integer kernels for these, or runs them without writing their graphs out.
bool IsFasterInOnnxRuntime(const NodeDefinition& node) {
  return node.subgraphs != nullptr || node.op.ends_with("Integer") ||
         node.op.starts_with("QLinear") || node.op.ends_with("uantizeLinear");
}

absl::StatusOr<Forecast> RoughForecast(const ModelContent& content,
                                       std::span<const std::optional<TensorType>> given) {
  std::vector<CallInput> inputs;
  for (const OnnxPort& port : content.inputs) {
    TensorType stated{ParseDType(port.dtype).value_or(DType::kUInt8), port.shape.value_or(Shape())};
    std::ranges::replace(stated.shape, kUnknownSize, 1);
    inputs.push_back(
        {inputs.size() < given.size() ? given[inputs.size()].value_or(stated) : stated});
  }
  return ForecastCall(content, inputs);
}

}  // namespace

int64_t ModelWorkerOverhead(const DeviceModel& device) {
  // An estimate for a context with cuBLAS and cuDNN.
  if (device.is_card()) return int64_t{768} << 20;
  return device.is_gpu ? 0 : int64_t{32} << 20;
}

int64_t LeastBudget(const ModelContent& content, const DeviceModel& device) {
  constexpr int64_t kLeastWorkBytes = int64_t{2} << 20;
  // On a CPU, ONNX Runtime packs a copy of the weights for its products.
  const int64_t weights = content.bytes + (device.is_card() ? content.bytes / 4 : content.bytes);
  return ModelWorkerOverhead(device) + RoundUp(weights, kBufferAlignment) + kLeastWorkBytes;
}

absl::StatusOr<std::optional<ModelRun>> RequiredWay(const ModelContent& content,
                                                    std::string_view asked, bool repeats,
                                                    const Constraint& constraint,
                                                    const Machine& machine,
                                                    const ModelStore& store) {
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
  if (budget <= capacity(largest)) return std::nullopt;
  return ModelRun{false,
                  absl::StrCat("op by op, as whole it needs ", BytesText(budget),
                               " and the largest device has ", BytesText(capacity(largest)))};
}

ModelRun PredictWay(const ModelContent& content, std::span<const std::optional<TensorType>> inputs,
                    const DeviceModel& device) {
  // Fused kernels save about this much of the time on a CPU, and most launches on a card.
  constexpr double kShareSaved = 0.15;
  constexpr double kLaunchSecondsSaved = 3e-6;
  // But the server spends longer on each job, and on each weight that it binds to the job.
  constexpr double kJobSeconds = 200e-6;
  constexpr double kWeightSeconds = 1e-6;
  const ImportedModel& model = content.imported;
  const absl::StatusOr<Forecast> forecast = RoughForecast(content, inputs);
  if (forecast.ok() && !forecast->guessed &&
      std::ranges::none_of(model.nodes, IsFasterInOnnxRuntime)) {
    const double saved =
        device.is_card()
            ? kLaunchSecondsSaved * static_cast<double>(model.nodes.size() - model.weights.size())
            : kShareSaved * (forecast->operations / device.float32_flops +
                             static_cast<double>(content.bytes) / device.memory_bandwidth);
    if (saved > kJobSeconds + kWeightSeconds * static_cast<double>(model.weights.size())) {
      return {false, "op by op, as that is predicted to be faster"};
    }
  }
  return {true, "whole, in ONNX Runtime, as it fits on one device and is predicted to be faster"};
}

ModelRun WayAfterFailure(bool failed_whole) {
  return {!failed_whole, failed_whole ? "op by op, as the job failed whole"
                                      : "whole, in ONNX Runtime, as the job failed op by op"};
}

void DropUnusedWays(Model& model, const Machine& machine, Clock::time_point now) {
  const auto is_unused = [&](int32_t device, bool whole) {
    auto& [choice, required] = model.WaysOn(machine.devices[device]);
    if (!choice.has_value() || required[whole]) return false;
    choice->Expire(now);
    return !choice->in_trial() && choice->run().whole != whole;
  };
  // A job on a card may leave some of its work, or all of it, to the CPU.
  const auto may_serve_cards = [&](int32_t device, bool whole) {
    const auto& [choice, required] = model.ways_on_cards;
    return !machine.devices[device].is_card() &&
           (required[whole] ||
            (choice.has_value() && (choice->in_trial() || choice->run().whole == whole)));
  };
  const auto can_go = [&](int32_t device, bool whole) {
    return is_unused(device, whole) && !may_serve_cards(device, whole);
  };
  for (const std::shared_ptr<Replica>& replica : model.replicas) {
    if (replica->usable() && can_go(replica->device(), true)) replica->Stop();
  }
  std::erase_if(model.weight_sets, [&](const WeightSet& set) {
    return std::ranges::all_of(set.devices, [&](int32_t device) { return can_go(device, false); });
  });
}

}  // namespace gpuyard::server
