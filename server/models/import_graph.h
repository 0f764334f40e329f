// A graph that the importer is writing: the model's own, or a subgraph of one of its nodes.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "server/graph/graph.h"

namespace gpuyard::server {

class GraphWriter {
 public:
  // A value, as the nodes of one graph name it. One that is skipped or missing has no name.
  struct Reference {
    GraphWriter* graph = nullptr;
    std::string name;
  };

  // The values of the graph around them that a node's subgraphs read.
  struct OuterValues {
    GraphWriter* graph = nullptr;
    std::vector<std::string> names;
    absl::flat_hash_map<std::string, size_t> places;
  };

  explicit GraphWriter(size_t inputs, OuterValues* outer = nullptr)
      : inputs_(inputs), outer_(outer) {}

  Reference Input(size_t index);
  // The node gets a name like `name` that no other has.
  Reference Add(std::string_view name, NodeDefinition node);
  // The value may belong to any graph around this one.
  std::string NameOf(const Reference& value);

  // Its first feeds are its inputs, and then the outer values.
  absl::StatusOr<std::shared_ptr<const Graph>> Check(std::vector<std::string> outputs) const;
  std::vector<NodeDefinition> TakeNodes() { return std::move(nodes_); }

 private:
  size_t inputs_;
  OuterValues* outer_;
  std::vector<NodeDefinition> nodes_;
  absl::flat_hash_set<std::string> names_;
  absl::flat_hash_map<std::string, int> uses_;
};

}  // namespace gpuyard::server
