#include "server/models/call_work.h"

#include <absl/strings/str_cat.h>

#include "server/protocol/kernel.h"

namespace gpuyard::server {
namespace {

// A trip count, a flag or a shape.
bool MayDecideWork(const CallInput& input) {
  return !IsFloating(input.type.dtype) && input.type.shape.size() <= 1 &&
         ElementCount(input.type.shape) <= static_cast<int64_t>(kMaxRank);
}

work::Estimate EstimateOnce(Model& model, std::span<const CallInput> inputs, bool with_elements) {
  const auto bytes_of = [&](const CallInput& input) {
    return with_elements && MayDecideWork(input) ? input.bytes : std::string_view();
  };
  std::string key;
  for (const CallInput& input : inputs) {
    absl::StrAppend(&key, TypeText(input.type), bytes_of(input).size(), ":", bytes_of(input));
  }
  if (const work::Estimate* known = model.estimates.Find(key)) return *known;
  std::vector<work::Value> values;
  values.reserve(inputs.size());
  for (const CallInput& input : inputs) {
    values.push_back(work::ValueOf({.type = input.type, .bytes = bytes_of(input)}));
  }
  const work::Estimate estimate = work::EstimateCall(model.content->outline, values);
  model.estimates.Insert(key, estimate, 1);
  return estimate;
}

}  // namespace

// Shapes are enough for most models, whose calls then share one estimate whatever their elements.
work::Estimate EstimateWork(Model& model, std::span<const CallInput> inputs) {
  const work::Estimate by_shapes = EstimateOnce(model, inputs, /*with_elements=*/false);
  return by_shapes.guessed ? EstimateOnce(model, inputs, /*with_elements=*/true) : by_shapes;
}

}  // namespace gpuyard::server
