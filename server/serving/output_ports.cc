#include "server/serving/output_ports.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/serving/served_graphs.h"
#include "server/serving/warm_up.h"

namespace gpuyard::server {
namespace {

// Some graphs take only small sizes, and others only those that have many divisors.
constexpr std::array<int64_t, 6> kTrialSizes = {1, 2, 7, 64, 224, 840};

struct PortSearch : std::enable_shared_from_this<PortSearch> {
  explicit PortSearch(JobService& service) : jobs(service) {}

  bool HasOpenSizes() const {
    return std::ranges::any_of(version->inputs, [](const OnnxPort& port) {
      return TypeWithSize(port, 1) != TypeWithSize(port, 2);
    });
  }

  void PlanNext() {
    if (tried == (HasOpenSizes() ? kTrialSizes.size() : 1)) return End();
    JobRequest request{.caller = caller, .graph = version->graph, .served = version};
    for (const OnnxPort& port : version->inputs) {
      request.inputs.emplace_back(JobInput{TypeWithSize(port, kTrialSizes[tried])});
    }
    ++tried;
    const auto is_valid = [](const auto& input) { return ValidateType(input->type).ok(); };
    if (!std::ranges::all_of(request.inputs, is_valid)) return PlanNext();
    jobs.Plan(std::move(request), [self = shared_from_this()](const auto& planned) {
      planned.ok() ? self->Merge(*planned->plan) : self->failures.push_back(planned.status());
      self->PlanNext();
    });
  }

  void Merge(const Plan& plan) {
    const Program& program = *plan.program;
    for (int32_t i = 0; i < std::ssize(ports); ++i) {
      TensorType type = program.tasks[program.outputs[i]].type;
      const bool is_string = std::ranges::binary_search(plan.string_outputs, i);
      if (is_string) type.shape.pop_back();
      ports[i].dtype = is_string ? "string" : DTypeName(type.dtype);
      std::optional<Shape>& shape = ports[i].shape;
      if (plans == 0) shape = type.shape;
      if (shape.has_value() && shape->size() != type.shape.size()) shape.reset();
      for (size_t axis = 0; shape.has_value() && axis < shape->size(); ++axis) {
        if ((*shape)[axis] != type.shape[axis]) (*shape)[axis] = kUnknownSize;
      }
    }
    ++plans;
  }

  // Whether the plans failed for a fault of the graph's, and not for the sizes that were tried.
  bool IsBroken() const {
    const auto is_about_shapes = [](const absl::Status& failure) {
      return ErrorReason(failure) == "SHAPE_MISMATCH" || ErrorReason(failure) == "INVALID_GRAPH";
    };
    const auto leaves_only_rows_open = [](const OnnxPort& port) {
      const Shape& shape = *port.shape;
      const int64_t rows_open = shape.size() > 1 && shape[0] == kUnknownSize ? 1 : 0;
      return std::ranges::count(shape, kUnknownSize) == rows_open;
    };
    return failures.size() == tried && std::ranges::all_of(failures, is_about_shapes) &&
           std::ranges::all_of(version->inputs, leaves_only_rows_open);
  }

  void End() {
    const bool has_open_rank = std::ranges::any_of(
        version->inputs, [](const OnnxPort& port) { return !port.shape.has_value(); });
    if (!has_open_rank && IsBroken()) return on_ports(failures.front());
    for (OnnxPort& port : ports) {
      if (!CanServe(port)) {
        return on_ports(InvalidArgument(
            "INVALID_GRAPH",
            absl::StrCat("the dtype of the output ", Quote(port.name),
                         " cannot be found without real inputs; give each Input node its shape")));
      }
      if (has_open_rank) port.shape.reset();
      if (port.shape.has_value() && plans == 1 && HasOpenSizes()) {
        std::ranges::fill(*port.shape, kUnknownSize);
      }
    }
    on_ports(std::move(ports));
  }

  JobService& jobs;
  ServedRef version;
  Caller caller;
  OnPorts on_ports;
  std::vector<OnnxPort> ports;
  std::vector<absl::Status> failures;
  size_t tried = 0;
  int32_t plans = 0;
};

}  // namespace

void FindOutputPorts(JobService& jobs, ServedRef version, Caller caller, OnPorts on_ports) {
  const auto search = std::make_shared<PortSearch>(jobs);
  search->ports = version->outputs;
  search->version = std::move(version);
  search->caller = std::move(caller);
  search->on_ports = std::move(on_ports);
  search->PlanNext();
}

}  // namespace gpuyard::server
