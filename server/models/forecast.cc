#include "server/models/forecast.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/program.h"

namespace gpuyard::server {
namespace {

// ONNX Runtime does not say what a call will need. This allows for four of its largest tensor.
constexpr double kWorkBytesPerElement = 16;
constexpr double kMostWorkBytes = 1e15;
constexpr int64_t kUsualStringBytes = 16;

bool HasSizesOf(const Shape& shape, const std::optional<Shape>& declared) {
  return !declared.has_value() || std::ranges::equal(shape, *declared, [](int64_t a, int64_t b) {
    return b == kUnknownSize || a == b;
  });
}

// Strings come as they leave: as uint8, with a further axis for their padded bytes.
absl::Status CheckStrings(const OnnxPort& port, const TensorType& given) {
  if (given.dtype != DType::kUInt8 || given.shape.empty() || given.shape.back() == 0) {
    return InvalidArgument(
        "DTYPE_MISMATCH",
        absl::StrCat("it takes strings, as uint8 with a last axis for their UTF-8 padded with zero "
                     "bytes, not ",
                     TypeText(given)));
  }
  const Shape shape(given.shape.begin(), given.shape.end() - 1);
  if (!port.shape.has_value() || HasSizesOf(shape, port.shape)) return absl::OkStatus();
  return InvalidArgument("SHAPE_MISMATCH",
                         absl::StrCat("it takes strings of shape ", ShapeText(*port.shape),
                                      ", but was given ", ShapeText(shape)));
}

absl::Status CheckInput(const OnnxPort& port, const TensorType& given) {
  const absl::StatusOr<DType> dtype = ParseDType(port.dtype);
  const absl::Status status =
      port.dtype == "string" ? CheckStrings(port, given)
      : dtype.ok() ? CheckFeed({.dtype = *dtype, .shape = port.shape}, given)
                   : InvalidArgument("DTYPE_MISMATCH",
                                     absl::StrCat("gpuyard has no dtype for its type, ", port.dtype,
                                                  "; export the model with tensors of numbers"));
  return status.ok() ? status : WithContext(status, absl::StrCat("input ", Quote(port.name)));
}

// Shapes are enough for most models, whose calls then share one plan whatever their elements.
work::Estimate EstimateWork(const ModelContent& content, std::span<const CallInput> inputs) {
  const auto estimate = [&](bool with_elements) {
    std::vector<work::Value> values;
    values.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      auto [type, bytes] = inputs[i];
      const bool holds_strings = content.inputs[i].dtype == "string";
      if (holds_strings) type.shape.pop_back();
      const bool read = with_elements && !holds_strings && MayDecideWork(type);
      values.push_back(work::ValueOf({.type = type, .bytes = read ? bytes : std::string_view()}));
    }
    return work::EstimateCall(content.outline, values);
  };
  work::Estimate by_shapes = estimate(/*with_elements=*/false);
  content.shapes_suffice = !by_shapes.guessed;
  return by_shapes.guessed ? estimate(/*with_elements=*/true) : by_shapes;
}

Forecast::Output ForecastOutput(const OnnxPort& port, const work::Value& estimated, bool guessed,
                                const std::map<std::string, int64_t>& symbols) {
  // Strings travel as bytes. No job can ask for any other type that we lack.
  const DType dtype = ParseDType(port.dtype).value_or(DType::kUInt8);
  Forecast::Output output{.type = {dtype},
                          .stated = {dtype, port.shape.value_or(Shape{kUnknownSize})}};
  for (size_t axis = 0; axis < port.symbols.size(); ++axis) {
    const auto size = symbols.find(port.symbols[axis]);
    if (size != symbols.end()) output.stated.shape[axis] = size->second;
  }
  for (const double size : estimated.shape) output.type.shape.push_back(static_cast<int64_t>(size));
  output.certain = !guessed && HasSizesOf(output.type.shape, port.shape);
  if (!guessed && !output.certain) {
    // The declared shape may be stale, so only a run can settle which is right.
    output.stated = output.type;
  } else if (guessed && std::ranges::count(output.stated.shape, kUnknownSize) == 0) {
    output.type = output.stated;
    output.certain = true;
  }
  if (output.certain) output.stated = output.type;
  if (port.dtype == "string") {
    output.certain = false;
    output.type.shape.push_back(kUsualStringBytes);
    // Only a run shows how long they are, and nothing that is planned depends on it.
    output.stated.shape.push_back(1);
  }
  if (ValidateType(output.type).ok()) return output;
  return {.type = {dtype, {0}}, .stated = {dtype, Shape(output.stated.shape.size(), kUnknownSize)}};
}

}  // namespace

bool MayDecideWork(const TensorType& type) {
  return !IsFloating(type.dtype) && type.shape.size() <= 1 &&
         ElementCount(type.shape) <= static_cast<int64_t>(kMaxRank);
}

absl::StatusOr<Forecast> ForecastCall(const ModelContent& content,
                                      std::span<const CallInput> inputs) {
  // The estimate goes by the defaults of the inputs that have one, even if they are fed.
  const bool replaces_defaults = inputs.size() > content.inputs.size();
  inputs = inputs.first(content.inputs.size());
  std::map<std::string, int64_t> symbols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const OnnxPort& port = content.inputs[i];
    RETURN_IF_ERROR(CheckInput(port, inputs[i].type));
    for (size_t axis = 0; axis < port.symbols.size(); ++axis) {
      if (!port.symbols[axis].empty()) symbols[port.symbols[axis]] = inputs[i].type.shape[axis];
    }
  }
  work::Estimate estimate = EstimateWork(content, inputs);
  estimate.guessed = estimate.guessed || replaces_defaults;
  estimate.outputs.resize(content.outputs.size());
  Forecast forecast{.operations = estimate.operations,
                    .guessed = estimate.guessed,
                    .work_bytes = static_cast<int64_t>(
                        std::min(kMostWorkBytes, kWorkBytesPerElement * estimate.most_elements))};
  for (size_t i = 0; i < content.outputs.size(); ++i) {
    forecast.outputs.push_back(
        ForecastOutput(content.outputs[i], estimate.outputs[i], estimate.guessed, symbols));
  }
  return forecast;
}

}  // namespace gpuyard::server
