// A graph as its author wrote it, before any checks.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gpuyard/tensor.h"

namespace gpuyard::server {

// Stands for an index that is absent.
inline constexpr int32_t kNone = -1;

// A JSON value other than an object.
struct Attribute {
  using List = std::vector<Attribute>;

  std::variant<std::monostate, bool, double, std::string, List> value;
};

using AttributeMap = std::map<std::string, Attribute, std::less<>>;

struct OpDefinition;
struct Subgraphs;

struct NodeDefinition {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  std::string device;
  AttributeMap attributes;
  std::vector<std::string> colocate_with;
  std::optional<Tensor> value;
  // Whether it was imported from a model, and so keeps float32 between half ones.
  bool from_model = false;
  // What `op` means in the model's opset. If it is null, `op` names an ordinary op.
  const OpDefinition* model_op = nullptr;
  std::shared_ptr<const Subgraphs> subgraphs;
};

// How one of a job's Model nodes runs.
struct ModelRun {
  bool whole = false;
  std::string reason;
};

struct GraphDefinition {
  std::vector<NodeDefinition> nodes;
  std::vector<std::string> outputs;
  std::map<int32_t, ModelRun> model_runs;  // By node.
};

}  // namespace gpuyard::server
