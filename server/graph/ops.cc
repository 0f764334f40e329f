#include "server/graph/ops.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

using Count = InputSpec::Count;

// server/models replaces each such node that runs op by op, and program.cc lowers the others.
OpDefinition ModelCallOp() {
  return {"Model",
          {{"inputs", Count::kAnyNumber}},
          kAnyDType,
          nullptr,
          {Required({"model", AttributeSpec::Kind::kText}),
           ChoiceAttribute("run", {"auto", "whole", "split"}), ListAttribute("fed")},
          {"outputs..."}};
}

}  // namespace

void AddSettingAttributes(OpDefinition& op) {
  for (const InputSpec& input : op.inputs) {
    if (input.use == InputSpec::Use::kSetting &&
        std::ranges::count(op.attributes, input.name, &AttributeSpec::name) == 0) {
      op.attributes.push_back(ListAttribute(input.name));
    }
  }
}

const std::vector<OpDefinition>& AllOps() {
  static const auto& ops = *[] {
    auto* all = new std::vector<OpDefinition>;
    for (const auto family :
         {SourceOps, ElementwiseOps, ReductionOps, ProductOps, WindowOps, ShapeOps, MathOps,
          IndexingOps, OrderOps, TilingOps, ActivationOps, NormOps, ConvTransposeOps, SamplingOps,
          AttentionOps, RecurrentOps, LossOps, QuantizationOps}) {
      for (OpDefinition& op : family()) AddSettingAttributes(all->emplace_back(std::move(op)));
    }
    all->push_back(ModelCallOp());
    return all;
  }();
  return ops;
}

size_t OpDefinition::MostOutputs() const {
  if (outputs.empty()) return 1;
  return outputs.back().ends_with("...") ? std::numeric_limits<int32_t>::max() : outputs.size();
}

absl::Status OpDefinition::CheckInputs(std::span<const std::string> given,
                                       const AttributeMap& settings) const {
  const bool any_number = !inputs.empty() && inputs.back().count >= Count::kOneOrMore;
  const auto least = static_cast<size_t>(std::ranges::count_if(inputs, [](const InputSpec& it) {
    return it.count != Count::kOptional && it.count != Count::kAnyNumber &&
           it.use != InputSpec::Use::kSetting;
  }));
  if (given.size() < least || (given.size() > inputs.size() && !any_number)) {
    const std::string range = any_number              ? " or more"
                              : least < inputs.size() ? absl::StrCat(" to ", inputs.size())
                                                      : "";
    return Invalid("it takes ", least, range, least == 1 && range.empty() ? " input" : " inputs",
                   ", but has ", given.size());
  }
  for (size_t i = 0; i < std::max(given.size(), inputs.size()); ++i) {
    const InputSpec& input = Input(i);
    if (i >= given.size() && input.count == Count::kAnyNumber) break;
    const bool setting = input.use == InputSpec::Use::kSetting;
    const bool as_input = i < given.size() && !given[i].empty();
    const bool as_attribute = setting && settings.contains(input.name);
    if (as_input && as_attribute) {
      return Invalid("it takes ", Quote(input.name), " as an input or an attribute, but not both");
    }
    if (!as_input && !as_attribute && input.count != Count::kOptional) {
      return Invalid("it needs the ", setting ? "attribute or " : "", "input ", Quote(input.name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const OpDefinition*> FindOp(std::string_view name) {
  static const auto& by_name = *[] {
    auto* index = new absl::flat_hash_map<std::string_view, const OpDefinition*>;
    for (const OpDefinition& op : AllOps()) index->emplace(op.name, &op);
    return index;
  }();
  if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
  std::vector<std::string_view> names;
  for (const OpDefinition& op : AllOps()) {
    if (absl::EqualsIgnoreCase(op.name, name)) return &op;
    names.push_back(op.name);
  }
  // TensorFlow's names, where the spelling would lead to another op.
  static constexpr auto kOtherNames =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"Const", "Constant"},
                                                                    {"AddN", "Sum"},
                                                                    {"Placeholder", "Input"},
                                                                    {"BiasAdd", "Add"},
                                                                    {"RealDiv", "Div"},
                                                                    {"BatchMatMul", "MatMul"},
                                                                    {"Fill", "ConstantOfShape"},
                                                                    {"ExpandDims", "Unsqueeze"},
                                                                    {"Select", "Where"},
                                                                    {"Maximum", "Max"},
                                                                    {"Minimum", "Min"}});
  std::string nearest(Nearest(name, names));
  for (const auto& [theirs, ours] : kOtherNames) {
    if (absl::EqualsIgnoreCase(theirs, name)) nearest = ours;
  }
  return InvalidArgument(
      "UNKNOWN_OP",
      absl::StrCat("unknown op ", Quote(name), "; did you mean ", Quote(nearest), "?"),
      {{"op", std::string(name)}, {"suggestion", nearest}});
}

}  // namespace gpuyard::server
