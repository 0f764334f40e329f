#include "server/models/import_graph.h"

#include <absl/strings/ascii.h>

#include "common/text.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxInnerNameBytes = 200;

}  // namespace

GraphWriter::Reference GraphWriter::Input(size_t index) { return {this, absl::StrCat("#", index)}; }

GraphWriter::Reference GraphWriter::Add(std::string_view name, NodeDefinition node) {
  while (name.starts_with('/') || name.starts_with('#')) name.remove_prefix(1);
  std::string stem = Abbreviate(name.empty() ? "node" : name, kMaxInnerNameBytes);
  std::ranges::replace_if(stem, [](char c) { return c == ':' || absl::ascii_iscntrl(c); }, '_');
  node.name = stem;
  for (int& count = uses_[stem]; !names_.insert(node.name).second;) {
    node.name = absl::StrCat(stem, "_", ++count);
  }
  node.from_model = true;
  return {this, nodes_.emplace_back(std::move(node)).name};
}

std::string GraphWriter::NameOf(const Reference& value) {
  if (value.name.empty() || value.graph == this) return value.name;
  const auto [found, added] =
      outer_->places.emplace(outer_->graph->NameOf(value), outer_->names.size());
  if (added) outer_->names.push_back(found->first);
  return Input(inputs_ + found->second).name;
}

// Dtypes are checked only when a job is planned, so the feeds' own do not matter.
absl::StatusOr<std::shared_ptr<const Graph>> GraphWriter::Check(
    std::vector<std::string> outputs) const {
  GraphDefinition definition{.outputs = std::move(outputs)};
  for (size_t i = 0; i < inputs_ + (outer_ == nullptr ? 0 : outer_->names.size()); ++i) {
    definition.nodes.push_back({.name = absl::StrCat("#", i),
                                .op = "Input",
                                .attributes = {{"dtype", {std::string("float32")}}}});
  }
  definition.nodes.insert(definition.nodes.end(), nodes_.begin(), nodes_.end());
  return CheckGraph(std::move(definition), "");
}

}  // namespace gpuyard::server
