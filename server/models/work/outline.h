// What an estimate of a model's work needs to know of it: its nodes and the shapes of its weights.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "proto/onnx_file.h"
#include "server/graph/definition.h"

namespace gpuyard::server {

struct Weight;

namespace work {

// Sizes are doubles, so that no model can make their products overflow.
using Numbers = std::vector<double>;

// Tensors of up to this many elements may decide shapes, so their elements are followed.
inline constexpr int64_t kMaxKnownElements = 64;

// What is known of a tensor before the model runs.
struct Value {
  Numbers shape;
  std::optional<Numbers> elements;
  bool integer = true;    // It matters only if there are elements.
  bool constant = false;  // It is the same in every call, so ONNX Runtime computes it only once.
  bool skipped = false;   // It is an optional input that the call of a function left out.
};

Value ValueOf(const Weight& tensor);

class Step;
using Rule = void (*)(Step&);

// Values are numbered across the whole model, and so are bodies.
struct Outline {
  struct Attribute {
    std::string name;
    Value value;      // A number, a list or a tensor.
    double runs = 0;  // Of equal integers in a list. In a list of tree ids, each is a tree.
    std::string text;
    int32_t body = kNone;
    std::string reference;  // In a function: the attribute of the call that stands for this one.
  };

  struct Node {
    std::string op;
    Rule rule = nullptr;
    int32_t function = kNone;     // The body that it calls.
    std::vector<int32_t> inputs;  // kNone for one that is skipped.
    std::vector<int32_t> outputs;
    std::vector<Attribute> attributes;
  };

  // The main graph, a subgraph or a function.
  struct Body {
    std::vector<int32_t> inputs;
    std::vector<Node> nodes;
    std::vector<int32_t> outputs;
  };

  std::vector<Body> bodies;  // The main graph comes first.
  absl::flat_hash_map<int32_t, Value> weights;
  absl::flat_hash_map<int32_t, onnx_file::Shape> declared_shapes;
};

// It takes any model, even one that ONNX Runtime will refuse. `files` is as for ImportModel.
Outline OutlineOf(const onnx_file::Model& model, const OnnxDataFiles& files);

}  // namespace work
}  // namespace gpuyard::server
