#include "server/models/work/step.h"

#include <absl/base/no_destructor.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>

namespace gpuyard::server::work {
namespace {

// With kMaxRank sizes like this, a count is still finite.
constexpr double kMaxSize = 1e15;

// Most of ONNX's own ops that have no rule keep their input's shape: activations, normalizations,
// Softmax, scatters and the like.
void KeepShape(Step& step) { step.AddOutput(step.ShapeOf(0)); }

void GuessShape(Step& step) {
  KeepShape(step);
  step.guessed = true;
}

RuleTable MakeRuleTable() {
  RuleTable table;
  AddElementRules(table);
  AddLayoutRules(table);
  AddProductRules(table);
  AddRule(table,
          "BiasGelu BiasSoftmax Binarizer DequantizeLinear FastGelu Gelu Imputer LabelEncoder "
          "Normalizer QuantizeLinear QuickGelu RotaryEmbedding Scaler SkipLayerNormalization "
          "SkipSimplifiedLayerNormalization ZipMap",
          KeepShape);
  AddRule(table,
          "AffineGrid CenterCropPad Col2Im Compress ConcatFromSequence Det ImageDecoder MaxRoiPool "
          "MaxUnpool MelWeightMatrix NonMaxSuppression SequenceAt SequenceInsert SequenceLength "
          "SequenceMap SplitToSequence TfIdfVectorizer Unique",
          GuessShape);
  return table;
}

}  // namespace

double Count(const Numbers& shape, size_t first, size_t end) {
  double count = 1;
  for (size_t i = first; i < std::min(end, shape.size()); ++i) count *= shape[i];
  return count;
}

size_t IndexOf(double index, size_t size) {
  const auto end = static_cast<double>(size);
  if (index < 0) index += end;
  return index >= 0 && index < end ? static_cast<size_t>(index) : size;
}

double At(const Numbers& list, double index, double fallback) {
  const size_t place = IndexOf(index, list.size());
  return place < list.size() ? list[place] : fallback;
}

void Replace(Numbers& list, double index, double value) {
  if (const size_t place = IndexOf(index, list.size()); place < list.size()) list[place] = value;
}

void Remove(Numbers& list, double index) {
  const size_t place = IndexOf(index, list.size());
  if (place < list.size()) list.erase(list.begin() + place);
}

Numbers Broadcast(const Numbers& a, const Numbers& b) {
  Numbers shape = a.size() >= b.size() ? a : b;
  const Numbers& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    double& size = shape[shape.size() - shorter.size() + i];
    if (size == 1) size = shorter[i];
  }
  return shape;
}

void Normalize(Value& value) {
  if (value.shape.size() > kMaxRank) value.shape.resize(kMaxRank);
  // The comparison is also false for NaN.
  for (double& size : value.shape) size = size > 0 ? std::min(std::floor(size), kMaxSize) : 0;
  if (!value.elements.has_value()) return;
  const auto known = static_cast<double>(value.elements->size());
  if (known > kMaxKnownElements || known != Count(value.shape)) value.elements.reset();
}

const Value& Step::Input(size_t index) const {
  static const absl::NoDestructor<Value> kUnknownScalar;
  return HasInput(index) ? *inputs_[index] : *kUnknownScalar;
}

const Outline::Attribute* Step::Find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Outline::Attribute::name);
  if (found == node_.attributes.end()) return nullptr;
  if (found->reference.empty()) return &*found;
  return caller_ == nullptr ? nullptr : caller_->Find(found->reference);
}

double Step::Number(std::string_view name, double fallback) const {
  return At(List(name), 0, fallback);
}

Numbers Step::List(std::string_view name) const {
  const Outline::Attribute* attribute = Find(name);
  return attribute == nullptr ? Numbers() : attribute->value.elements.value_or(Numbers());
}

double Step::Length(std::string_view name) const {
  const Outline::Attribute* attribute = Find(name);
  return attribute == nullptr ? 0 : Count(attribute->value.shape);
}

std::string_view Step::Text(std::string_view name) const {
  const Outline::Attribute* attribute = Find(name);
  return attribute == nullptr ? std::string_view() : attribute->text;
}

Numbers Step::Setting(std::string_view name, size_t input) {
  if (!HasInput(input)) return List(name);
  const std::optional<Numbers>& elements = Input(input).elements;
  if (!elements.has_value()) guessed = true;
  return elements.value_or(Numbers());
}

void AddRule(RuleTable& table, std::string_view ops, Rule rule) {
  for (const std::string_view op : absl::StrSplit(ops, ' ')) table[op] = rule;
}

Rule FindRule(std::string_view domain, std::string_view op) {
  static const absl::NoDestructor<RuleTable> kTable(MakeRuleTable());
  const bool standard = domain.empty() || domain == "ai.onnx";
  auto found = standard ? kTable->end() : kTable->find(absl::StrCat(domain, ".", op));
  if (found == kTable->end()) found = kTable->find(op);
  if (found != kTable->end()) return found->second;
  return standard ? KeepShape : GuessShape;
}

}  // namespace gpuyard::server::work
