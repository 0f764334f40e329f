// If, Loop and Scan. subgraphs.h says how they are planned.

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/model_ops.h"
#include "server/graph/op_families.h"
#include "server/graph/subgraphs.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<int64_t> KnownNumber(const Call& call, Value x, std::string_view role) {
  if (x.count() != 1 || IsFloating(x.dtype())) {
    return WrongShape("its ", role, " must be one integer or bool, not ",
                      TypeText(x.expression().type));
  }
  const absl::StatusOr<std::vector<Number>> elements = call.folder().Evaluate(x.id());
  if (elements.ok()) return elements->front().integer;
  return WithContext(elements.status(), absl::StrCat("unless the model runs whole, its ", role));
}

Value AsOutputs(Call& call, std::vector<Value> outputs) {
  // A sequence has at most one view on it, which is its node's.
  for (Value& output : outputs) {
    if (const Value sequence = AsSequence(output); sequence.present()) output = sequence;
  }
  call.later_outputs.assign(outputs.begin() + 1, outputs.end());
  return outputs[0];
}

std::span<const Value> OwnInputs(const Call& call) {
  return call.inputs().first(call.inputs().size() - call.node().subgraphs->outer_values);
}

absl::StatusOr<Value> If(Call& call) {
  ASSIGN_OR_RETURN(const int64_t condition, KnownNumber(call, call[0], "condition"));
  ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                   LowerSubgraph(call, condition != 0 ? 0 : 1, {}));
  return AsOutputs(call, outputs);
}

// The outputs of a body that are stacked over its iterations.
class Stacks {
 public:
  absl::Status Add(std::span<const Value> outputs) {
    items_.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (AsSequence(outputs[i]).present() ||
          (!items_[i].empty() && items_[i][0].expression().type != outputs[i].expression().type)) {
        return WrongShape(
            "a scan output must be a tensor of one dtype and shape in all iterations");
      }
      items_[i].push_back(outputs[i]);
    }
    return absl::OkStatus();
  }

  // If the body never runs, `only_types` says that one iteration was added for its types alone.
  absl::Status AppendTo(std::vector<Value>& outputs, bool only_types, const Integers& axes = {},
                        const Integers& reversed = {}) {
    for (size_t i = 0; i < items_.size(); ++i) {
      if (i < reversed.size() && reversed[i] != 0) std::ranges::reverse(items_[i]);
      ASSIGN_OR_RETURN(const int64_t axis,
                       ResolveAxis(i < axes.size() ? axes[i] : 0, items_[i][0].rank() + 1));
      ASSIGN_OR_RETURN(const Value stack, Stack(items_[i], axis));
      Shape empty = stack.shape();
      empty[axis] = 0;
      outputs.push_back(only_types ? Broadcast(Literal(stack, 0), empty) : stack);
    }
    return absl::OkStatus();
  }

 private:
  std::vector<std::vector<Value>> items_;
};

absl::StatusOr<Value> Loop(Call& call) {
  int64_t limit = std::numeric_limits<int64_t>::max();
  if (call[0].present()) {
    ASSIGN_OR_RETURN(limit, KnownNumber(call, call[0], "trip count"));
  }
  Value condition = call[1].present() ? call[1] : Literal(call.store(), DType::kBool, {1});
  std::vector<Value> carried(OwnInputs(call).begin() + 2, OwnInputs(call).end());
  const auto iterate = [&](int64_t iteration) {
    std::vector<Value> inputs = {Integer(call.store(), iteration), condition};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    return LowerSubgraph(call, 0, std::move(inputs));
  };
  Stacks stacks;
  int64_t count = 0;
  for (; count < limit; ++count) {
    ASSIGN_OR_RETURN(const int64_t goes_on, KnownNumber(call, condition, "condition"));
    if (goes_on == 0) break;
    ASSIGN_OR_RETURN(const std::vector<Value> outputs, iterate(count));
    condition = outputs[0];
    std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
    RETURN_IF_ERROR(stacks.Add(std::span(outputs).subspan(1 + carried.size())));
  }
  if (count == 0 && call.node().subgraphs->graphs[0]->outputs.size() > 1 + carried.size()) {
    ASSIGN_OR_RETURN(const std::vector<Value> outputs, iterate(0));
    RETURN_IF_ERROR(stacks.Add(std::span(outputs).subspan(1 + carried.size())));
  }
  RETURN_IF_ERROR(stacks.AppendTo(carried, count == 0));
  return AsOutputs(call, carried);
}

// The scanned inputs, each with its scanned axis first and in the order of the iterations.
absl::StatusOr<std::vector<Value>> ScannedInputs(const Call& call) {
  const Integers axes = call.List("scan_input_axes").value_or(Integers());
  const Integers reversed = call.List("scan_input_directions").value_or(Integers());
  std::vector<Value> scanned;
  for (Value x : OwnInputs(call).last(call.Integer("num_scan_inputs"))) {
    if (AsSequence(x).present()) return Invalid("it scans tensors, not sequences");
    const size_t i = scanned.size();
    ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(i < axes.size() ? axes[i] : 0, x.rank()));
    Integers order = AxesBetween(0, x.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    x = Transpose(x, order);
    const int64_t length = x.shape()[0];
    if (i > 0 && length != scanned[0].shape()[0]) {
      return WrongShape("its scanned inputs have the lengths ", scanned[0].shape()[0], " and ",
                        length);
    }
    const bool backward = i < reversed.size() && reversed[i] != 0 && length > 0;
    scanned.push_back(backward ? Slice(x, 0, {length - 1, -1, length}) : x);
  }
  return scanned;
}

absl::StatusOr<Value> Scan(Call& call) {
  ASSIGN_OR_RETURN(const std::vector<Value> scanned, ScannedInputs(call));
  const int64_t length = scanned[0].shape()[0];
  std::vector<Value> carried(OwnInputs(call).begin(), OwnInputs(call).end() - std::ssize(scanned));
  Stacks stacks;
  for (int64_t i = 0; i < std::max<int64_t>(length, 1); ++i) {
    std::vector<Value> inputs = carried;
    for (const Value x : scanned) {
      const Shape shape(x.shape().begin() + 1, x.shape().end());
      inputs.push_back(length == 0 ? Broadcast(Literal(x, 0), shape)
                                   : Reshape(Slice(x, 0, {i, 1, 1}), shape));
    }
    ASSIGN_OR_RETURN(const std::vector<Value> outputs, LowerSubgraph(call, 0, std::move(inputs)));
    if (length > 0) std::copy_n(outputs.begin(), carried.size(), carried.begin());
    RETURN_IF_ERROR(stacks.Add(std::span(outputs).subspan(carried.size())));
  }
  RETURN_IF_ERROR(stacks.AppendTo(carried, length == 0,
                                  call.List("scan_output_axes").value_or(Integers()),
                                  call.List("scan_output_directions").value_or(Integers())));
  return AsOutputs(call, carried);
}

}  // namespace

std::vector<ModelOp> ControlOps() {
  const InputSpec values{"values", InputSpec::Count::kAnyNumber, InputSpec::Use::kElements,
                         &kTensorsOrSequences};
  return {
      {{"If", {Operand("cond", &kBools), values}, kAnyDType, If, {}, {"outputs..."}}},
      {{"Loop",
        {Optional(Operand("M", &kIndices)), Optional(Operand("cond", &kBools)), values},
        kAnyDType,
        Loop,
        {},
        {"outputs..."}}},
      {{"Scan",
        {values},
        kAnyDType,
        Scan,
        {Required(IntegerAttribute("num_scan_inputs")), ListAttribute("scan_input_axes"),
         ListAttribute("scan_input_directions"), ListAttribute("scan_output_axes"),
         ListAttribute("scan_output_directions")},
        {"outputs..."}}},
  };
}

}  // namespace gpuyard::server
