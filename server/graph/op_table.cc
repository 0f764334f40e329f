#include "server/graph/op_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "server/graph/ops.h"

namespace gpuyard::server {
namespace {

void AppendInput(std::string* out, const InputSpec& input) {
  absl::StrAppend(out, "`", input.name, input.count >= InputSpec::Count::kOneOrMore ? "...`" : "`",
                  input.use == InputSpec::Use::kSetting ? "\\*" : "",
                  input.count == InputSpec::Count::kOptional ? "?" : "");
  if (input.use == InputSpec::Use::kElements && input.dtypes != nullptr) {
    absl::StrAppend(out, " (", input.dtypes->name, ")");
  }
}

std::string AttributeText(const AttributeSpec& spec) {
  std::string text = absl::StrCat("`", spec.name, "`");
  if (!spec.choices.empty()) return absl::StrCat(text, " = ", absl::StrJoin(spec.choices, " or "));
  if (const auto* number = std::get_if<double>(&spec.fallback.value)) {
    return absl::StrCat(text, " = ", *number);
  }
  if (const auto* name = std::get_if<std::string>(&spec.fallback.value)) {
    return absl::StrCat(text, " = ", *name);
  }
  return spec.required ? text : text + "?";
}

// All its columns but the name.
std::string RowText(const OpDefinition& op) {
  std::vector<std::string> attributes;
  for (const AttributeSpec& spec : op.attributes) {
    if (std::ranges::count(op.inputs, spec.name, &InputSpec::name) > 0) continue;
    attributes.push_back(AttributeText(spec));
  }
  std::string inputs = absl::StrJoin(op.inputs, ", ", AppendInput);
  if (!op.outputs.empty()) absl::StrAppend(&inputs, " → `", absl::StrJoin(op.outputs, "`, `"), "`");
  return absl::StrCat(inputs, " | ", absl::StrJoin(attributes, ", "), " | ", op.dtypes.name);
}

nlohmann::json DTypesAsJson(const DTypeSet& set) {
  nlohmann::json names = nlohmann::json::array();
  for (uint32_t bits = set.bits; bits != 0; bits &= bits - 1) {
    names.push_back(DTypeName(static_cast<DType>(std::countr_zero(bits))));
  }
  return names;
}

nlohmann::json InputAsJson(const InputSpec& input) {
  return {{"name", input.name},
          {"optional", input.count == InputSpec::Count::kOptional},
          {"many", input.count >= InputSpec::Count::kOneOrMore},
          {"setting", input.use == InputSpec::Use::kSetting},
          {"dtypes", input.dtypes == nullptr ? nlohmann::json() : DTypesAsJson(*input.dtypes)}};
}

nlohmann::json AttributeAsJson(const AttributeSpec& spec) {
  nlohmann::json fallback;
  if (const auto* number = std::get_if<double>(&spec.fallback.value)) fallback = *number;
  if (const auto* text = std::get_if<std::string>(&spec.fallback.value)) fallback = *text;
  return {{"name", spec.name},
          {"kind", spec.flag ? "flag" : KindName(spec.kind)},
          {"default", fallback},
          {"required", spec.required},
          {"choices", spec.choices}};
}

}  // namespace

std::string OpTableAsJson() {
  nlohmann::json rows;
  for (const OpDefinition& op : AllOps()) {
    nlohmann::json inputs = nlohmann::json::array();
    for (const InputSpec& input : op.inputs) inputs.push_back(InputAsJson(input));
    nlohmann::json attributes = nlohmann::json::array();
    for (const AttributeSpec& spec : op.attributes) attributes.push_back(AttributeAsJson(spec));
    rows.push_back({{"op", op.name},
                    {"inputs", inputs},
                    {"dtypes", DTypesAsJson(op.dtypes)},
                    {"attributes", attributes},
                    {"outputs", op.outputs},
                    {"summary", op.client.summary},
                    {"shape", op.client.shape},
                    {"output_dtypes", op.client.dtypes},
                    {"name", op.client.name},
                    {"extras", op.client.extras}});
  }
  return rows.dump(1);
}

std::string OpTable() {
  std::string table = "| Op | Inputs | Attributes | Dtypes |\n|---|---|---|---|";
  const std::vector<OpDefinition>& ops = AllOps();
  // Neighbours that differ only in name share a row.
  for (auto op = ops.begin(); op != ops.end();) {
    const std::string row = RowText(*op);
    absl::StrAppend(&table, "\n| `", op->name, "`");
    for (++op; op != ops.end() && RowText(*op) == row; ++op) {
      absl::StrAppend(&table, ", `", op->name, "`");
    }
    absl::StrAppend(&table, " | ", row, " |");
  }
  return table;
}

}  // namespace gpuyard::server
