// A graph that has passed every check that needs no shapes and no devices.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/device_hint.h"
#include "server/graph/definition.h"
#include "server/graph/ops.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {

inline constexpr size_t kMaxNameBytes = 1024;

// One of a node's outputs.
struct Port {
  int32_t node = kNone;  // kNone for an optional input that was skipped.
  int32_t output = 0;

  auto operator<=>(const Port&) const = default;
};

struct Node {
  std::string name;
  const OpDefinition* op = nullptr;
  std::vector<Port> inputs;
  AttributeMap attributes;
  bool from_model = false;
  std::shared_ptr<const Subgraphs> subgraphs;  // Of an If, a Loop or a Scan.
  int32_t hint = kNone;
  // The same for all nodes that must share a device: the index of one of them.
  int32_t group = 0;
  // The same for nodes that may use the same devices under any options, and so may share a kernel.
  int32_t pin_class = 0;
  // Whether any output depends on it.
  bool needed = false;
  // Whether its value may decide a shape.
  bool decides_shape = false;
  // The one node that reads it, if only one does, once, and it is not an output.
  int32_t sole_reader = kNone;

  // For an Input or a Constant, one of these says where its value comes from.
  int32_t feed = kNone;
  int32_t constant = kNone;

  // Whether an input's elements may decide a shape. `outputs_decide` says if this node's own may.
  bool InputDecides(size_t index, bool outputs_decide) const;
};

// A node whose tensor comes with each job.
struct Feed {
  int32_t node = 0;
  DType dtype = DType::kFloat32;
  // May hold kUnknownSize. Empty if any shape will do.
  std::optional<Shape> shape;
  // Whether its value may decide a shape, so that each value needs a plan of its own.
  bool decides_shape = false;
};

struct Hint {
  std::string text;
  DeviceHint parsed;
};

struct Output {
  std::string name;
  Port port;
};

struct Graph {
  // Equal only for equal graphs of one user.
  std::string id;
  std::vector<Node> nodes;     // As written.
  std::vector<int32_t> order;  // Each node after its inputs.
  std::vector<Output> outputs;
  std::vector<Feed> feeds;
  std::vector<Tensor> constants;
  std::vector<Hint> hints;
  absl::flat_hash_map<std::string, int32_t> node_by_name;
  // The needed nodes that call a model. Once models are inlined, those that run whole.
  std::vector<int32_t> model_calls;
  std::map<int32_t, ModelRun> model_runs;  // By node, once that has been decided.

  // Roughly the memory that it takes.
  int64_t Weight() const;
  // Such as `node "y" (MatMul)`.
  std::string Describe(int32_t node) const;
  // Says which node `status` is about.
  absl::Status Blame(int32_t node, const absl::Status& status) const;
};

absl::StatusOr<std::shared_ptr<const Graph>> CheckGraph(GraphDefinition definition, std::string id);

// The inverse of checking. Colocation is left out, and nodes are named as in `graph`.
NodeDefinition DefinitionOf(const Graph& graph, int32_t node);
// Such as "y" or "y:1", or "y:01" if a node has the name "y:1".
std::string ReferenceTo(const Graph& graph, Port port);

// The error for a fault in a job's data.
absl::Status FaultError(const Graph& graph, const DataFault& fault);

// For the names of nodes and of resident tensors, which reach terminals and logs.
absl::Status CheckName(std::string_view name);

}  // namespace gpuyard::server
