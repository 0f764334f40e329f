// What a rule sees of one node, and what it answers. The model may be invalid, so nothing here
// fails: an input, an attribute or a size that is missing has a harmless value.
#pragma once

#include <span>

#include "server/models/work/outline.h"

namespace gpuyard::server::work {

// Reading or writing an element takes about as long as this many operations of a product.
inline constexpr double kOperationsPerElement = 4;

// The product of the sizes from `first` up to `end`.
double Count(const Numbers& shape, size_t first = 0, size_t end = SIZE_MAX);
// A negative index counts from the end.
double At(const Numbers& list, double index, double fallback = 1);
// An index from 0 to `size`, which is `size` if it is out of range. A negative one counts from the
// end.
size_t IndexOf(double index, size_t size);
// These two do nothing for an index that is out of range.
void Replace(Numbers& list, double index, double value);
void Remove(Numbers& list, double index);
// The shape that two shapes broadcast to.
Numbers Broadcast(const Numbers& a, const Numbers& b);
// Bounds its rank and sizes, and drops elements that do not fill its shape.
void Normalize(Value& value);

class Step {
 public:
  // `caller` is the call of the function that the node is in, or null. A skipped input is null.
  Step(const Outline::Node& node, std::span<const Value* const> inputs, const Step* caller)
      : node_(node), inputs_(inputs), caller_(caller) {}

  const std::string& op() const { return node_.op; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return node_.outputs.size(); }

  bool HasInput(size_t index) const { return index < inputs_.size() && inputs_[index] != nullptr; }
  const Value& Input(size_t index) const;
  const Numbers& ShapeOf(size_t input) const { return Input(input).shape; }

  // Null if the node lacks it.
  const Outline::Attribute* Find(std::string_view name) const;
  double Number(std::string_view name, double fallback) const;
  Numbers List(std::string_view name) const;
  double Length(std::string_view name) const;
  std::string_view Text(std::string_view name) const;
  // Numbers that older opsets give in an attribute, and newer ones in an input. It is empty if the
  // node has neither. If the input depends on the data, it is empty too and `guessed` is set.
  Numbers Setting(std::string_view name, size_t input);

  void AddOutput(Numbers shape) { outputs.push_back({std::move(shape)}); }

  // The last one also stands for any further outputs of the node.
  std::vector<Value> outputs;
  // If the rule does not say, the work is that of writing the first output.
  std::optional<double> operations;
  // The shapes or the work depend on the data, or the op is not known.
  bool guessed = false;

 private:
  const Outline::Node& node_;
  const std::span<const Value* const> inputs_;
  const Step* const caller_;
};

// Ops are known by their names. Only one that means something else in another domain has a prefix.
using RuleTable = absl::flat_hash_map<std::string_view, Rule>;

// `ops` are separated by spaces.
void AddRule(RuleTable& table, std::string_view ops, Rule rule);
void AddElementRules(RuleTable& table);
void AddLayoutRules(RuleTable& table);
void AddProductRules(RuleTable& table);

// Never null.
Rule FindRule(std::string_view domain, std::string_view op);

}  // namespace gpuyard::server::work
