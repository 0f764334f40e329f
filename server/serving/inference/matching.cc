#include "server/serving/inference/matching.h"

#include <absl/strings/str_join.h>

#include <cmath>

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::server {
namespace {

std::string PortNames(const std::vector<OnnxPort>& ports) {
  const auto name = [](std::string* out, const OnnxPort& port) { *out += Quote(port.name); };
  return ports.empty() ? "none" : Abbreviate(absl::StrJoin(ports, ", ", name), 500);
}

// `kind` is "input" or "output". `seen` has an element for each port.
absl::StatusOr<int32_t> FindPort(const std::vector<OnnxPort>& ports, const std::string& name,
                                 std::string_view kind, std::vector<bool>& seen) {
  const auto index =
      static_cast<int32_t>(std::ranges::find(ports, name, &OnnxPort::name) - ports.begin());
  if (index == std::ssize(ports)) {
    return InvalidArgument("INVALID_TENSOR",
                           absl::StrCat("the model has no ", kind, " named ", Quote(name),
                                        "; it has ", PortNames(ports)));
  }
  if (seen[index]) {
    return InvalidArgument(
        "INVALID_TENSOR", absl::StrCat("the request names the ", kind, " ", Quote(name), " twice"));
  }
  seen[index] = true;
  return index;
}

// To ignore these would give an answer that the client takes for something else.
absl::Status RefuseExtensions(const InferParameters& parameters) {
  if (parameters.contains("shared_memory_region")) {
    return UnsupportedExtension("tensors in Triton's shared memory", "send them in the request");
  }
  if (parameters.contains("classification")) {
    return UnsupportedExtension("the parameter classification",
                                "ask for the output itself, and sort it");
  }
  return absl::OkStatus();
}

absl::Status CheckAgainstPort(const InferTensor& input, const OnnxPort& port) {
  const std::optional<Datatype> wanted = DatatypeOf(port);
  if (wanted != input.datatype) {
    return InvalidArgument(
        "DTYPE_MISMATCH",
        absl::StrCat("the model takes ", wanted ? DatatypeName(*wanted) : port.dtype, ", not ",
                     DatatypeName(input.datatype)));
  }
  const auto fits = [](int64_t given, int64_t size) {
    return size == kUnknownSize || given == size;
  };
  if (!port.shape.has_value() || std::ranges::equal(input.shape, *port.shape, fits)) {
    return absl::OkStatus();
  }
  return InvalidArgument("SHAPE_MISMATCH",
                         absl::StrCat("the model takes shape ", ShapeText(*port.shape), ", not ",
                                      ShapeText(input.shape)));
}

// Its length gives the last open size. If there are two, the first is one row.
absl::StatusOr<InferTensor> BareInput(const ServedModel& model, std::string_view bytes,
                                      std::deque<std::string>& storage) {
  absl::Status refusal = InvalidArgument(
      "INVALID_REQUEST",
      "a body with no JSON suits only a model that has one input, whose shape follows from the "
      "body's length; describe the inputs in JSON");
  if (model.inputs.size() != 1) return refusal;
  const OnnxPort& port = model.inputs[0];
  const std::optional<Datatype> datatype = DatatypeOf(port);
  if (!datatype.has_value()) return refusal;
  InferTensor input{port.name, *datatype, port.shape.value_or(Shape{kUnknownSize}), bytes};
  int64_t count = 1;
  if (datatype->dtype.has_value()) {
    count = std::ssize(bytes) / DTypeSize(*datatype->dtype);
  } else {
    AppendString(bytes, storage.emplace_back());
    input.bytes = storage.back();
  }
  Shape& shape = input.shape;
  if (std::ranges::count(shape, kUnknownSize) > 1 && shape[0] == kUnknownSize) shape[0] = 1;
  if (std::ranges::count(shape, kUnknownSize) > 1) return refusal;
  for (const int64_t size : shape) count /= std::max<int64_t>(size, 1);
  std::ranges::replace(shape, kUnknownSize, count);
  return input;
}

// 0 if it is absent, as in Triton.
absl::StatusOr<int64_t> CountParameter(const InferParameters& parameters, std::string_view name) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return 0;
  if (const auto* count = std::get_if<int64_t>(&found->second); count && *count >= 0) return *count;
  const auto* real = std::get_if<double>(&found->second);
  if (real != nullptr && *real >= 0 && *real == std::trunc(*real)) {
    return static_cast<int64_t>(std::min(*real, 0x1p62));
  }
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat("the parameter ", name, " must be a whole number, and not negative"));
}

absl::Status ReadSchedule(const InferRequest& request, MatchedRequest& matched) {
  constexpr std::chrono::microseconds kLongest = std::chrono::years(100);
  // The protocol's levels begin with the highest, and jobs' priorities end with it.
  ASSIGN_OR_RETURN(const int64_t level, CountParameter(request.parameters, "priority"));
  if (level > 0) {
    matched.priority =
        static_cast<int32_t>(std::max<int64_t>(kMaxPriority + 1 - level, -kMaxPriority));
  }
  ASSIGN_OR_RETURN(const int64_t microseconds, CountParameter(request.parameters, "timeout"));
  matched.timeout = request.timeout;
  if (microseconds > 0) {
    const Clock::duration asked = std::min(std::chrono::microseconds(microseconds), kLongest);
    matched.timeout = std::min(asked, matched.timeout.value_or(asked));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MatchedRequest> MatchRequest(const ServedModel& model, InferRequest& request) {
  if (request.id.size() > kMaxNameBytes) {
    return InvalidArgument(
        "LIMIT_EXCEEDED",
        absl::StrCat("the request's id is past the limit of ", kMaxNameBytes, " bytes"),
        {{"limit", "name_bytes"}});
  }
  MatchedRequest matched;
  RETURN_IF_ERROR(ReadSchedule(request, matched));
  if (request.bare_input.has_value()) {
    ASSIGN_OR_RETURN(request.inputs.emplace_back(),
                     BareInput(model, *request.bare_input, *request.decoded));
  }
  matched.inputs.resize(model.inputs.size());
  std::vector<bool> seen(model.inputs.size());
  for (const InferTensor& input : request.inputs) {
    RETURN_IF_ERROR(RefuseExtensions(input.parameters));
    ASSIGN_OR_RETURN(const int32_t index, FindPort(model.inputs, input.name, "input", seen));
    const absl::Status fits = CheckAgainstPort(input, model.inputs[index]);
    absl::StatusOr<JobTensor> tensor = fits.ok() ? ToJobTensor(input, *request.decoded) : fits;
    if (!tensor.ok())
      return WithContext(tensor.status(), absl::StrCat("input ", Quote(input.name)));
    matched.inputs[index] = *std::move(tensor);
  }
  for (size_t i = 0; i < seen.size(); ++i) {
    if (seen[i]) continue;
    return InvalidArgument("INVALID_TENSOR",
                           absl::StrCat("the request lacks the input ", Quote(model.inputs[i].name),
                                        "; the model takes ", PortNames(model.inputs)));
  }
  seen.assign(model.outputs.size(), false);
  for (const InferRequest::Output& output : request.outputs) {
    RETURN_IF_ERROR(RefuseExtensions(output.parameters));
    ASSIGN_OR_RETURN(matched.outputs.emplace_back(),
                     FindPort(model.outputs, output.name, "output", seen));
  }
  for (int32_t i = 0; request.outputs.empty() && i < std::ssize(model.outputs); ++i) {
    matched.outputs.push_back(i);
  }
  return matched;
}

std::optional<Datatype> DatatypeOf(const OnnxPort& port) {
  if (port.dtype == "string") return Datatype();
  const absl::StatusOr<DType> dtype = ParseDType(port.dtype);
  return dtype.ok() ? std::optional(Datatype{*dtype}) : std::nullopt;
}

absl::Status UnsupportedExtension(std::string_view what, std::string_view advice) {
  return MakeError(absl::StatusCode::kUnimplemented, "UNSUPPORTED_EXTENSION",
                   absl::StrCat("gpuyard does not take ", what, "; ", advice));
}

}  // namespace gpuyard::server
