#include "server/models/import_ops.h"

#include <absl/strings/str_cat.h>

#include "server/graph/ops.h"

namespace gpuyard::server {
namespace {

class OpWriter {
 public:
  using Made = std::optional<std::string>;

  OpWriter(ForeignNode node, const AddNode& add) : node_(std::move(node)), add_(add) {}

  Made Write() {
    for (const auto write :
         {&OpWriter::OlderForm, &OpWriter::Activation, &OpWriter::Reduction, &OpWriter::Other}) {
      if (Made made = (this->*write)()) return made;
    }
    if (Is("Input") || Is("Model") || !FindOp(node_.op).ok()) return std::nullopt;
    return add_(node_.op, node_.inputs, node_.attributes);
  }

 private:
  bool Is(std::string_view op) const { return node_.op == op; }
  std::string In(size_t index) const {
    return index < node_.inputs.size() ? node_.inputs[index] : "";
  }
  bool Has(std::string_view name) const { return node_.attributes.contains(name); }

  // Takes the attribute off the node.
  Attribute Take(const std::string& name, double fallback) {
    auto found = node_.attributes.extract(name);
    return found.empty() ? Attribute{fallback} : std::move(found.mapped());
  }

  std::string Op(std::string op, std::vector<std::string> inputs, AttributeMap attributes = {}) {
    return add_(std::move(op), std::move(inputs), std::move(attributes));
  }

  // In the first input's dtype.
  std::string Scalar(Attribute value) {
    const AttributeMap constant = {{"dtype", {std::string("float64")}},
                                   {"value", std::move(value)}};
    return Op("CastLike", {Op("Constant", {}, constant), In(0)});
  }
  std::string Scalar(double value) { return Scalar(Attribute{value}); }

  // What has the same name here, but had other attributes or another meaning in an older opset.
  // One that returns nothing may have changed the node, which then passes as it is.
  Made OlderForm() {
    AttributeMap& attributes = node_.attributes;
    if (Is("Clip") && node_.opset < 11) {
      return Op("Clip", {In(0), Has("min") ? Scalar(Take("min", 0)) : "",
                         Has("max") ? Scalar(Take("max", 0)) : ""});
    }
    if (Is("Pad") && Has("value")) node_.inputs = {In(0), "", Scalar(Take("value", 0))};
    if (Is("Split") && !Has("split") && In(1).empty()) {
      attributes["num_outputs"] = {static_cast<double>(node_.output_count)};
    }
    if (Is("BatchNormalization") && Has("spatial")) {
      const Attribute spatial = Take("spatial", 1);
      const auto* number = std::get_if<double>(&spatial.value);
      if (number == nullptr || *number != 1) attributes["spatial"] = spatial;
    }
    if (Is("Cast") || Is("CastLike")) attributes.erase("round_mode");
    if ((Is("Softmax") || Is("LogSoftmax")) && node_.opset < 13) {
      const std::string rows = Op("Flatten", {In(0)}, {{"axis", Take("axis", 1)}});
      return Op("Reshape", {Op(node_.op, {rows}), Op("Shape", {In(0)})});
    }
    return std::nullopt;
  }

  std::string HardSigmoid(Attribute alpha, Attribute beta) {
    const std::string scaled = Op("Mul", {In(0), Scalar(std::move(alpha))});
    return Op("Clip", {Op("Add", {scaled, Scalar(std::move(beta))}), Scalar(0), Scalar(1)});
  }

  Made Activation() {
    const std::string x = In(0);
    if (Is("HardSigmoid")) return HardSigmoid(Take("alpha", 0.2), Take("beta", 0.5));
    if (Is("HardSwish")) return Op("Mul", {x, HardSigmoid({1.0 / 6}, {0.5})});
    if (Is("Mish")) return Op("Mul", {x, Op("Tanh", {Op("Softplus", {x})})});
    if (Is("Softsign")) return Op("Div", {x, Op("Add", {Op("Abs", {x}), Scalar(1)})});
    if (Is("Swish")) {
      return Op("Mul", {x, Op("Sigmoid", {Op("Mul", {x, Scalar(Take("alpha", 1))})})});
    }
    if (Is("PRelu")) return Op("Where", {Op("Less", {x, Scalar(0)}), Op("Mul", {x, In(1)}), x});
    if (Is("Selu")) {
      const std::string elu = Op("Elu", {x}, {{"alpha", Take("alpha", 1.6732632423543772)}});
      return Op("Mul", {elu, Scalar(Take("gamma", 1.0507009873554805))});
    }
    if (Is("ThresholdedRelu")) {
      return Op("Where", {Op("Greater", {x, Scalar(Take("alpha", 1))}), x, Scalar(0)});
    }
    return std::nullopt;
  }

  std::string SumOf(std::string terms) {
    return Op("ReduceSum", {std::move(terms), In(1)}, node_.attributes);
  }

  Made Reduction() {
    const std::string x = In(0);
    if (Is("ReduceL1")) return SumOf(Op("Abs", {x}));
    if (Is("ReduceSumSquare")) return SumOf(Op("Mul", {x, x}));
    if (Is("ReduceL2")) return Op("Sqrt", {SumOf(Op("Mul", {x, x}))});
    if (Is("ReduceLogSum")) return Op("Log", {SumOf(x)});
    if (Is("Size")) return Op("ReduceProd", {Op("Shape", {x})}, {{"keepdims", {0.0}}});
    return std::nullopt;
  }

  Made Other() {
    // With a third input it may be training.
    if (Is("Dropout") && In(2).empty()) return Op("Identity", {In(0)});
    if (Is("Tan")) return Op("Div", {Op("Sin", {In(0)}), Op("Cos", {In(0)})});
    return std::nullopt;
  }

  ForeignNode node_;
  const AddNode& add_;
};

}  // namespace

std::optional<std::string> ImportOp(ForeignNode node, const AddNode& add) {
  return OpWriter(std::move(node), add).Write();
}

}  // namespace gpuyard::server
