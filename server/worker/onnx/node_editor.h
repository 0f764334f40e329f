// Writes the ONNX nodes that take one node's place. Values go by their names.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string>
#include <vector>

#include "gpuyard/dtype.h"
#include "proto/onnx_file.h"

namespace gpuyard::server {

// What is known of a value before the model runs.
struct ValueFacts {
  std::optional<DType> dtype;
  std::optional<Shape> shape;                    // May hold kUnknownSize.
  std::optional<std::vector<int64_t>> elements;  // Of a small constant of integers.
  bool is_constant = false;
  const onnx_file::Node* maker = nullptr;
  std::vector<std::string> reading_ops;
  std::string wide_form;  // The float32 value that an edit has rounded it from.
};

// The values of one graph, which also sees those of the graphs around it.
struct ValueScope {
  const ValueScope* outer = nullptr;
  absl::flat_hash_map<std::string, ValueFacts> values;
};

// What the edits of one model share.
struct EditState {
  int64_t opset = 0;
  std::string prefix;  // No name in the model starts with it.
  int64_t names = 0;
  // Whether an edited node may have another shape than ONNX's shape inference gives it.
  bool shapes_changed = false;
};

// An integer that is known now, or else the name of an int64 tensor of shape [1].
struct Extent {
  std::optional<int64_t> known;
  std::string name;
};

const onnx_file::Attribute* FindAttribute(const onnx_file::Node& node, std::string_view name);
int64_t IntegerOf(const onnx_file::Node& node, std::string_view name, int64_t absent = 0);
std::vector<int64_t> IntegersOf(const onnx_file::Node& node, std::string_view name);
std::string TextOf(const onnx_file::Node& node, std::string_view name, std::string_view absent);
// Empty for an input that is not given.
std::string InputOf(const onnx_file::Node& node, int index);

void EraseAttribute(onnx_file::Node& node, std::string_view name);
void SetInteger(onnx_file::Node& node, std::string_view name, int64_t value);
void SetIntegers(onnx_file::Node& node, std::string_view name, const std::vector<int64_t>& values);
void SetInput(onnx_file::Node& node, int index, const std::string& value);
onnx_file::Node MakeNode(std::string_view op, const std::vector<std::string>& inputs);

// A node stays as it is unless something is written in its place.
class NodeEditor {
 public:
  NodeEditor(const onnx_file::Node& node, ValueScope& scope, EditState& state)
      : node_(node), scope_(scope), state_(state) {}

  const onnx_file::Node& node() const { return node_; }
  int64_t opset() const { return state_.opset; }
  std::vector<onnx_file::Node>& written() { return written_; }
  void NoteShapeChange() { state_.shapes_changed = true; }
  void NoteWideForm(int output, const std::string& wide) {
    scope_.values[node_.outputs(output)].wide_form = wide;
  }

  const ValueFacts& FactsOf(const std::string& value) const;
  bool MayBeEmpty(const std::string& value) const;
  // A list that is an attribute or an input, depending on the opset. It is empty if neither is
  // given, and nothing if only the run will tell.
  std::optional<std::vector<int64_t>> ListOf(std::string_view attribute, int input) const;

  // Writes a node with the outputs that it has.
  void Write(onnx_file::Node node) { written_.push_back(std::move(node)); }
  // Writes a node with new outputs, and gives the first.
  std::string Add(onnx_file::Node node);
  std::string Op(std::string_view op, const std::vector<std::string>& inputs) {
    return Add(MakeNode(op, inputs));
  }
  // Writes an op that takes `axes` as an input from the opset `since` on.
  std::string AddWithAxes(onnx_file::Node node, const std::vector<int64_t>& axes, int64_t since);
  // Makes `value` the node's output.
  void Finish(const std::string& value, int output = 0);

  std::string Constant(const std::vector<int64_t>& list);
  std::string Scalar(DType dtype, double number);
  std::string Cast(const std::string& value, DType dtype);

  Extent SizeOf(const std::string& value, int64_t axis);
  Extent ElementOf(const std::string& list, int64_t index);
  // `op` is Add, Sub, Mul or Div.
  Extent Compute(std::string_view op, const Extent& a, const Extent& b);
  Extent AtLeastZero(const Extent& a);
  std::string Join(const std::vector<Extent>& extents);

  // Fails if `excess` is above 0: now if that is known, and otherwise in the call.
  absl::Status RefuseIfPositive(const Extent& excess, std::string_view cause);
  absl::Status Refusal(std::string_view cause) const;

 private:
  std::string NewName();
  std::string NameOf(const Extent& extent);
  std::string AddConstant(onnx_file::Tensor tensor);

  const onnx_file::Node& node_;
  ValueScope& scope_;
  EditState& state_;
  std::vector<onnx_file::Node> written_;
};

}  // namespace gpuyard::server
