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

namespace gpuyard::server {

// Stands for an index that is absent.
inline constexpr int32_t kNone = -1;

inline constexpr size_t kMaxNameBytes = 1024;

struct Node {
  std::string name;
  std::string_view op;
  std::vector<int32_t> inputs;
  int32_t hint = kNone;
  // The same for all nodes that must share a device: the index of one of them.
  int32_t group = 0;
  // Whether any output depends on it.
  bool needed = false;

  // One of these three says where its value comes from.
  int32_t feed = kNone;
  int32_t constant = kNone;
  Specializer specialize;
};

// A node whose tensor comes with each job.
struct Feed {
  int32_t node = 0;
  DType dtype = DType::kFloat32;
  // May hold kUnknownSize. Empty if any shape will do.
  std::optional<Shape> shape;
};

struct Hint {
  std::string text;
  DeviceHint parsed;
};

struct Output {
  std::string name;
  int32_t node = 0;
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

  // Roughly the memory that it takes.
  int64_t Weight() const;
  // Such as `node "y" (MatMul)`.
  std::string Describe(int32_t node) const;
  // Says which node `status` is about.
  absl::Status Blame(int32_t node, const absl::Status& status) const;
};

absl::StatusOr<std::shared_ptr<const Graph>> CheckGraph(GraphDefinition definition, std::string id);

// For the names of nodes and of resident tensors, which reach terminals and logs.
absl::Status CheckName(std::string_view name);

}  // namespace gpuyard::server
