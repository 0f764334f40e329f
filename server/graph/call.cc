#include "server/graph/call.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/model_ops.h"

namespace gpuyard::server {

absl::Status Call::CheckDTypes() const {
  const TensorType* shared = nullptr;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].present()) continue;
    const InputSpec& spec = op_.Input(i);
    if (spec.dtypes != &kTensorsOrSequences && AsSequence(inputs_[i]).present()) {
      return Invalid("its input ", Quote(spec.name), " takes a tensor, not a sequence");
    }
    const TensorType& type = inputs_[i].expression().type;
    if (spec.dtypes == nullptr && shared == nullptr) shared = &type;
    if (spec.dtypes == nullptr && type.dtype != shared->dtype) {
      return InvalidArgument("DTYPE_MISMATCH",
                             absl::StrCat("its inputs are ", TypeText(*shared), " and ",
                                          TypeText(type), "; give them one dtype with Cast"));
    }
    const DTypeSet& allowed = spec.dtypes == nullptr ? op_.dtypes : *spec.dtypes;
    if (allowed.Has(type.dtype)) continue;
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat("its input ", Quote(spec.name), " takes ", allowed.name,
                                        ", not ", DTypeName(type.dtype), "; convert it with Cast"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Number>> Call::Fold(size_t index) const {
  absl::StatusOr<std::vector<Number>> elements = folder_.Evaluate(inputs_[index].id());
  if (elements.ok()) return elements;
  return WithContext(elements.status(), absl::StrCat("input ", Quote(op_.inputs[index].name)));
}

absl::StatusOr<std::optional<Integers>> Call::OptionalSetting(size_t index) const {
  const Value input = (*this)[index];
  if (!input.present()) return List(op_.inputs[index].name);
  if (input.rank() > 1) {
    return WrongShape("input ", Quote(op_.inputs[index].name), " must be a list, but has shape ",
                      ShapeText(input.shape()));
  }
  ASSIGN_OR_RETURN(const std::vector<Number> elements, Fold(index));
  Integers integers;
  for (const Number& element : elements) integers.push_back(element.integer);
  return integers;
}

absl::StatusOr<Integers> Call::Setting(size_t index) const {
  ASSIGN_OR_RETURN(const std::optional<Integers> setting, OptionalSetting(index));
  return setting.value_or(Integers());
}

absl::StatusOr<std::vector<double>> Call::RealSetting(size_t index) const {
  const Value input = (*this)[index];
  if (!input.present()) return Reals(op_.inputs[index].name);
  ASSIGN_OR_RETURN(const std::vector<Number> elements, Fold(index));
  std::vector<double> reals;
  reals.reserve(elements.size());
  for (const Number& it : elements)
    reals.push_back(Convert(it, input.dtype(), DType::kFloat64).real);
  return reals;
}

absl::StatusOr<Value> Call::Lower() {
  absl::StatusOr<Value> first = op_.lower(*this);
  RETURN_IF_ERROR(store_.status());
  return first;
}

absl::StatusOr<Value> Call::As(std::string_view op, const std::vector<Value>& inputs,
                               AttributeMap attributes) const {
  RETURN_IF_ERROR(store_.status());
  Node node{.attributes = std::move(attributes)};
  ASSIGN_OR_RETURN(node.op, FindOp(op));
  RETURN_IF_ERROR(CheckAttributes(node.attributes, node.op->attributes));
  Call inner(node, inputs, store_, folder_, false);
  RETURN_IF_ERROR(inner.CheckDTypes());
  return inner.Lower();
}

AttributeMap Call::Given(std::initializer_list<std::string_view> names) const {
  AttributeMap chosen = given();
  std::erase_if(chosen, [&](const auto& it) { return std::ranges::count(names, it.first) == 0; });
  return chosen;
}

// A node that passes a sequence on puts a view on it.
Value AsSequence(Value x) {
  if (x.expression().As<Expression::View>() != nullptr) x = x.input(0);
  return x.expression().As<Expression::Sequence>() != nullptr ? x : Value();
}

}  // namespace gpuyard::server
