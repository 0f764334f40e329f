#pragma once

#include "server/graph/folding.h"
#include "server/graph/value.h"

namespace gpuyard::server {

// One node, as its op sees it while it builds the node's outputs. Its attributes, and the number
// and dtypes of its inputs, have been checked against the op's row of the table.
class Call : public Attributes {
 public:
  Call(const Node& node, std::span<const Value> inputs, Expressions& store, Folder& folder,
       bool fast)
      : Attributes(node.attributes, node.op->attributes),
        node_(node),
        op_(*node.op),
        inputs_(inputs),
        store_(store),
        folder_(folder),
        fast_(fast) {}

  absl::Status CheckDTypes() const;
  // Builds the outputs by the op's formula, and returns the first.
  absl::StatusOr<Value> Lower();

  std::span<const Value> inputs() const { return inputs_; }
  // Not present() if it is optional and was not given.
  Value operator[](size_t index) const { return index < inputs_.size() ? inputs_[index] : Value(); }

  // The elements of an input that decides a shape.
  absl::StatusOr<std::vector<Number>> Fold(size_t index) const;
  // Such an input as a list, or the attribute that stands for it. Empty if neither was given.
  absl::StatusOr<std::optional<Integers>> OptionalSetting(size_t index) const;
  absl::StatusOr<Integers> Setting(size_t index) const;
  // Such an input as a list of reals, which is empty if it was not given.
  absl::StatusOr<std::vector<double>> RealSetting(size_t index) const;

  // Applies an ordinary op, so that one formula can build on another.
  absl::StatusOr<Value> As(std::string_view op, const std::vector<Value>& inputs,
                           AttributeMap attributes = {}) const;
  // The node's own attributes, to pass on: all of them, or those of these names.
  const AttributeMap& given() const { return node_.attributes; }
  AttributeMap Given(std::initializer_list<std::string_view> names) const;

  const Node& node() const { return node_; }
  Folder& folder() const { return folder_; }
  Expressions& store() const { return store_; }
  // Whether the job allows products to be reordered.
  bool fast() const { return fast_; }

  // What the op reports besides its first output.
  std::vector<Value> later_outputs;
  bool reordered_products = false;

 private:
  const Node& node_;
  const OpDefinition& op_;
  std::span<const Value> inputs_;
  Expressions& store_;
  Folder& folder_;
  bool fast_;
};

// The sequence that `x` is, or that it passes on. Not present() for a tensor.
Value AsSequence(Value x);

}  // namespace gpuyard::server
