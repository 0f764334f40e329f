#include "server/api/infer_messages.h"

#include <absl/functional/overload.h>
#include <absl/strings/str_cat.h>

#include <utility>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/serving/inference/tensors.h"

namespace gpuyard::server {
namespace {

using ParameterMessages = google::protobuf::Map<std::string, inference::InferParameter>;

// `total` counts those of the whole request.
absl::StatusOr<InferParameters> ReadInferParameters(const ParameterMessages& messages,
                                                    size_t& total) {
  total += messages.size();
  if (total > kMaxInferEntries) return TooManyEntries("parameters");
  InferParameters parameters;
  for (const auto& [name, message] : messages) {
    InferParameter& value = parameters[name];
    if (message.has_int64_param()) {
      value = message.int64_param();
    } else if (message.has_uint64_param()) {
      value = static_cast<int64_t>(std::min<uint64_t>(message.uint64_param(), INT64_MAX));
    } else if (message.has_double_param()) {
      value = message.double_param();
    } else if (message.has_string_param()) {
      value = message.string_param();
    } else {
      value = message.bool_param();
    }
  }
  return parameters;
}

template <typename T>
std::string_view BytesOfField(const google::protobuf::RepeatedField<T>& field) {
  return {reinterpret_cast<const char*>(field.data()), field.size() * sizeof(T)};
}

// The types of fewer than 32 bits come in a wider field.
template <typename Narrow, typename Wide>
absl::StatusOr<std::string_view> Narrowed(const google::protobuf::RepeatedField<Wide>& field,
                                          std::string& bytes) {
  for (const Wide wide : field) {
    if (!std::in_range<Narrow>(wide)) {
      return InvalidArgument("INVALID_TENSOR", absl::StrCat("its datatype cannot hold ", wide));
    }
    const auto narrow = static_cast<Narrow>(wide);
    bytes.append(reinterpret_cast<const char*>(&narrow), sizeof(narrow));
  }
  return bytes;
}

absl::StatusOr<std::string_view> ReadContents(const inference::InferTensorContents& contents,
                                              Datatype datatype, std::string& bytes) {
  if (!datatype.dtype.has_value()) {
    for (const std::string& text : contents.bytes_contents()) AppendString(text, bytes);
    return bytes;
  }
  switch (*datatype.dtype) {
    case DType::kBool:
      return BytesOfField(contents.bool_contents());
    case DType::kInt8:
      return Narrowed<int8_t>(contents.int_contents(), bytes);
    case DType::kInt16:
      return Narrowed<int16_t>(contents.int_contents(), bytes);
    case DType::kInt32:
      return BytesOfField(contents.int_contents());
    case DType::kInt64:
      return BytesOfField(contents.int64_contents());
    case DType::kUInt8:
      return Narrowed<uint8_t>(contents.uint_contents(), bytes);
    case DType::kUInt16:
      return Narrowed<uint16_t>(contents.uint_contents(), bytes);
    case DType::kUInt32:
      return BytesOfField(contents.uint_contents());
    case DType::kUInt64:
      return BytesOfField(contents.uint64_contents());
    case DType::kFloat32:
      return BytesOfField(contents.fp32_contents());
    case DType::kFloat64:
      return BytesOfField(contents.fp64_contents());
    default:
      if (contents.ByteSizeLong() == 0) return std::string_view();
      return InvalidArgument("INVALID_TENSOR", absl::StrCat(DatatypeName(datatype),
                                                            " must come in raw_input_contents"));
  }
}

absl::Status ReadElements(const inference::ModelInferRequest& message, int index,
                          std::deque<std::string>& storage, InferTensor& input) {
  const inference::ModelInferRequest::InferInputTensor& given = message.inputs(index);
  ASSIGN_OR_RETURN(input.datatype, ParseDatatype(given.datatype()));
  if (message.raw_input_contents().empty()) {
    ASSIGN_OR_RETURN(input.bytes,
                     ReadContents(given.contents(), input.datatype, storage.emplace_back()));
  } else if (given.contents().ByteSizeLong() > 0) {
    return InvalidArgument("INVALID_TENSOR",
                           "a request has either raw_input_contents or contents, never both");
  } else {
    input.bytes = message.raw_input_contents(index);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<InferRequest> ReadInferRequest(const inference::ModelInferRequest& message) {
  if (message.inputs_size() > int{kMaxInferEntries}) return TooManyEntries("inputs");
  if (message.outputs_size() > int{kMaxInferEntries}) return TooManyEntries("outputs");
  const int raw_count = message.raw_input_contents_size();
  if (raw_count > 0 && raw_count != message.inputs_size()) {
    return InvalidArgument("INVALID_REQUEST",
                           absl::StrCat("the request has ", message.inputs_size(), " inputs but ",
                                        raw_count, " raw_input_contents; give one for each"));
  }
  InferRequest request{message.model_name(), message.model_version(), message.id()};
  size_t parameters = 0;
  ASSIGN_OR_RETURN(request.parameters, ReadInferParameters(message.parameters(), parameters));
  for (int i = 0; i < message.inputs_size(); ++i) {
    const inference::ModelInferRequest::InferInputTensor& given = message.inputs(i);
    InferTensor& input = request.inputs.emplace_back();
    input.name = given.name();
    // One size too many is enough for the refusal.
    const int rank = std::min(given.shape_size(), int{kMaxRank} + 1);
    input.shape.assign(given.shape().begin(), given.shape().begin() + rank);
    ASSIGN_OR_RETURN(input.parameters, ReadInferParameters(given.parameters(), parameters));
    const absl::Status read = ReadElements(message, i, *request.decoded, input);
    if (!read.ok()) return WithContext(read, absl::StrCat("input ", Quote(input.name)));
  }
  for (const inference::ModelInferRequest::InferRequestedOutputTensor& asked : message.outputs()) {
    InferRequest::Output& output = request.outputs.emplace_back(InferRequest::Output{asked.name()});
    ASSIGN_OR_RETURN(output.parameters, ReadInferParameters(asked.parameters(), parameters));
  }
  return request;
}

void WriteInferReply(const InferReply& reply, inference::ModelInferResponse& message) {
  message.set_model_name(reply.model);
  message.set_model_version(reply.version);
  message.set_id(reply.id);
  for (const auto& [name, value] : reply.parameters) {
    inference::InferParameter& parameter = (*message.mutable_parameters())[name];
    std::visit(absl::Overload{[&](bool it) { parameter.set_bool_param(it); },
                              [&](int64_t it) { parameter.set_int64_param(it); },
                              [&](double it) { parameter.set_double_param(it); },
                              [&](const std::string& it) { parameter.set_string_param(it); }},
               value);
  }
  for (const InferTensor& output : reply.outputs) {
    inference::ModelInferResponse::InferOutputTensor& tensor = *message.add_outputs();
    tensor.set_name(output.name);
    tensor.set_datatype(DatatypeName(output.datatype));
    tensor.mutable_shape()->Add(output.shape.begin(), output.shape.end());
    message.add_raw_output_contents(output.bytes);
  }
}

}  // namespace gpuyard::server
