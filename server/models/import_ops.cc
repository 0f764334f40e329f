#include "server/models/import_ops.h"

#include <limits>

#include "server/graph/ops.h"

namespace gpuyard::server {
namespace {

class OpWriter {
 public:
  using Made = std::optional<std::string>;

  OpWriter(ForeignNode node, const AddNode& add) : node_(std::move(node)), add_(add) {}

  Made Write() {
    if (Made made = OlderForm()) return made;
    // With a third input it may be training.
    if (Is("Dropout") && In(2).empty()) return Op("Identity", {In(0)});
    if (Is("Input") || Is("Model") || !FindOp(node_.op, true).ok()) return std::nullopt;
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

  // What has the same name here, but had other attributes or another meaning in an older opset.
  // One that returns nothing may have changed the node, which then passes as it is.
  Made OlderForm() {
    AttributeMap& attributes = node_.attributes;
    if (Is("Clip") && node_.opset < 11) {
      const double greatest = std::numeric_limits<float>::max();
      return Op("Clip", {In(0), Scalar(Take("min", -greatest)), Scalar(Take("max", greatest))});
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
      return Op("Reshape", {Op(node_.op, {rows}), Op("Shape", {In(0)})}, {{"allowzero", {1.0}}});
    }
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
