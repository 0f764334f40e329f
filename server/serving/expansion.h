// Writes out a graph's calls of named models. Any thread may do it.
#pragma once

#include "server/serving/served_model.h"

namespace gpuyard::server {

struct ExpandedGraph {
  // Where one of the new graph's Model nodes gets its model.
  struct Source {
    int32_t version = kNone;  // Among those that were given. kNone for the graph's own upload.
    int32_t call = 0;         // Among the model calls of that version's body.
  };

  // It has the same feeds and outputs. No node of the old graph can read a node inside a version.
  std::shared_ptr<const Graph> graph;
  std::vector<Source> sources;  // For each of its model calls.
};

// `versions` has one for each of the graph's calls by name, in order. With `use_hints`, a call that
// has no device hint takes its version's.
absl::StatusOr<ExpandedGraph> ExpandNamedCalls(const Graph& graph,
                                               std::span<const ServedRef> versions, bool use_hints);
// Equal only if the results would be equal.
std::string ExpansionKey(const Graph& graph, std::span<const ServedRef> versions, bool use_hints);

// Whether a graph only passes its feeds to one model, and returns that model's first outputs.
bool IsOneModelCall(const Graph& graph);

// A node as it was written, with its colocation.
NodeDefinition PlacedDefinitionOf(const Graph& graph, int32_t node);

}  // namespace gpuyard::server
