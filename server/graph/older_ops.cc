// The forms that ops have in a model, where those differ from the ordinary op. Most are from older
// opsets. An attribute that became an input needs no row, if that input decides a shape.

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/model_ops.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<Value> ClipByAttributes(Call& call) {
  const auto bound = [&](std::string_view name) { return Literal(call[0], call.Real(name)); };
  return call.As("Clip", {call[0], bound("min"), bound("max")});
}

absl::StatusOr<Value> PadByAttributes(Call& call) {
  return call.As("Pad", {call[0], {}, Literal(call[0], call.Real("value"))},
                 call.Given({"pads", "mode"}));
}

// All the axes from `axis` on count as one.
absl::StatusOr<Value> OverFlattenedAxes(Call& call) {
  ASSIGN_OR_RETURN(const Shape matrix, FlattenShape(call[0].shape(), call.Integer("axis")));
  ASSIGN_OR_RETURN(const Value rows, call.As(call.node().op->name, {Reshape(call[0], matrix)}));
  return Reshape(rows, call[0].shape());
}

// With `spatial` off, each element of a sample has statistics of its own.
absl::StatusOr<Value> SpatialBatchNormalization(Call& call) {
  std::vector<Value> inputs(call.inputs().begin(), call.inputs().end());
  if (!call.Flag("spatial")) {
    ASSIGN_OR_RETURN(const Shape matrix, FlattenShape(call[0].shape(), 1));
    for (Value& input : inputs) input = Reshape(input, {input.count()});
    inputs[0] = Reshape(call[0], matrix);
  }
  ASSIGN_OR_RETURN(const Value y, call.As("BatchNormalization", inputs, call.Given({"epsilon"})));
  return Reshape(y, call[0].shape());
}

// The scale and the bias are for each group.
absl::StatusOr<Value> GroupNormalizationByGroup(Call& call) {
  std::vector<Value> inputs(call.inputs().begin(), call.inputs().end());
  const int64_t groups = call.Integer("num_groups");
  const int64_t channels = call[0].rank() > 1 ? call[0].shape()[1] : 0;
  for (Value& it : std::span(inputs).subspan(1)) {
    if (groups < 1 || channels % groups != 0 || it.count() != groups) continue;
    it = Reshape(Broadcast(Reshape(it, {groups, 1}), {groups, channels / groups}), {channels});
  }
  return call.As("GroupNormalization", inputs, call.given());
}

// The nearest element is the one below along an axis that grows, and the one above otherwise.
absl::StatusOr<Value> Upsample(Call& call) {
  ASSIGN_OR_RETURN(const std::vector<double> scales, call.RealSetting(1));
  Value x = call[0];
  for (const bool grows : {false, true}) {
    Attribute::List own;
    for (const double scale : scales) own.push_back({(scale > 1) == grows ? scale : 1.0});
    ASSIGN_OR_RETURN(x, call.As("Resize", {x},
                                {{"scales", {std::move(own)}},
                                 {"mode", {call.Text("mode") == "nearest" ? "nearest" : "linear"}},
                                 {"coordinate_transformation_mode", {"asymmetric"}},
                                 {"nearest_mode", {grows ? "floor" : "ceil"}}}));
  }
  return x;
}

absl::StatusOr<Value> GridSampleByOldNames(Call& call) {
  AttributeMap attributes = call.given();
  const std::string& mode = call.Text("mode");
  attributes["mode"] = {mode.starts_with("bi") ? mode.substr(2) : mode};
  return call.As("GridSample", {call[0], call[1]}, std::move(attributes));
}

absl::StatusOr<Value> DropNothing(Call& call) {
  call.later_outputs = {Broadcast(Literal(call.store(), DType::kBool, {1}), call[0].shape())};
  return call[0];
}

absl::StatusOr<Value> Dropout(Call& call) {
  ASSIGN_OR_RETURN(const Integers training, call.Setting(2));
  if (std::ranges::count(training, 1) > 0) {
    ASSIGN_OR_RETURN(const std::vector<double> ratio, call.RealSetting(1));
    if (ratio != std::vector{0.0}) {
      return Invalid("it is in training mode; export the model for inference, or run it whole");
    }
  }
  return DropNothing(call);
}

// The ordinary op's row, with a further attribute or another form of one.
OpDefinition Amended(std::string_view name, AttributeSpec attribute,
                     absl::StatusOr<Value> (*lower)(Call&) = nullptr) {
  OpDefinition op = **FindOp(name);
  std::erase_if(op.attributes, [&](const AttributeSpec& it) { return it.name == attribute.name; });
  op.attributes.push_back(std::move(attribute));
  if (lower != nullptr) op.lower = lower;
  return op;
}

}  // namespace

std::vector<ModelOp> OlderOps() {
  constexpr double kGreatest = std::numeric_limits<float>::max();
  const std::vector one = {Operand("X")};
  const AttributeSpec second_axis = IntegerAttribute("axis", 1);
  const std::vector scaled = {Operand("X"), Setting("scales", &kFloats)};
  const std::vector<AttributeSpec> of_upsample = {
      ChoiceAttribute("mode", {"nearest", "linear", "bilinear"}),
      {"scales", AttributeSpec::Kind::kNumbers}};
  // It concerns only a dtype that we lack.
  const AttributeSpec round_mode{"round_mode", AttributeSpec::Kind::kText};
  const AttributeSpec seed = IntegerAttribute("seed");
  OpDefinition scatter = **FindOp("ScatterElements");
  scatter.name = "Scatter";
  return {
      {{"Clip",
        one,
        kFloats,
        ClipByAttributes,
        {NumberAttribute("min", -kGreatest), NumberAttribute("max", kGreatest)}},
       10},
      {{"Pad",
        one,
        kAnyDType,
        PadByAttributes,
        {Required(ListAttribute("pads")), NumberAttribute("value", 0),
         ChoiceAttribute("mode", {"constant", "reflect", "edge"})}},
       10},
      {scatter, 10},
      {{"Softmax", one, kFloats, OverFlattenedAxes, {second_axis}}, 12},
      {{"LogSoftmax", one, kFloats, OverFlattenedAxes, {second_axis}}, 12},
      {{"Hardmax", one, kFloats, OverFlattenedAxes, {second_axis}}, 12},
      {Amended("BatchNormalization", IntegerAttribute("spatial", 1), SpatialBatchNormalization), 8},
      {Amended("GroupNormalization", IntegerAttribute("stash_type"), GroupNormalizationByGroup),
       20},
      {Amended("GridSample", ChoiceAttribute("mode", {"bilinear", "nearest", "bicubic"}),
               GridSampleByOldNames),
       19},
      {{"Upsample", scaled, kAnyDType, Upsample, of_upsample}, 9},
      {{"Resize", scaled, kAnyDType, Upsample, of_upsample}, 10},
      {{"Dropout", one, kFloats, DropNothing, {NumberAttribute("ratio")}, {"output", "mask"}}, 11},
      {{"Dropout",
        {Operand("data"), Optional(Setting("ratio", &kFloats)),
         Optional(Setting("training_mode", &kBools))},
        kFloats,
        Dropout,
        {seed, {"ratio", AttributeSpec::Kind::kNumbers}},
        {"output", "mask"}}},
      {Amended("Cast", round_mode)},
      {Amended("CastLike", round_mode)},
  };
}

}  // namespace gpuyard::server
