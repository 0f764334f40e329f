#include "server/api/http/infer_body.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/api/http/json_tensors.h"
#include "server/serving/inference/tensors.h"

namespace gpuyard::server {
namespace {

class BodyReader {
 public:
  BodyReader(std::string_view json, std::string_view binary) : json_(json), binary_(binary) {}

  absl::StatusOr<InferBody> Read() && {
    InferRequest& request = body_.request;
    ReadFields([&](std::string_view key) {
      if (key == "id") {
        request.id = json_.ReadString();
      } else if (key == "parameters") {
        ReadParameters(request.parameters);
      } else if (key == "inputs") {
        json_.ReadArray([&] { ReadInput(); });
      } else if (key == "outputs") {
        json_.ReadArray([&] { ReadOutput(); });
      } else {
        json_.Skip();
      }
    });
    body_.binary.by_default = Flag(request.parameters, "binary_data_output").value_or(false);
    RETURN_IF_ERROR(json_.Finish());
    if (binary_.empty()) return std::move(body_);
    return InvalidArgument("INVALID_REQUEST",
                           absl::StrCat("the body has ", binary_.size(),
                                        " more bytes than its inputs' binary_data_size add up to"));
  }

 private:
  // Many writers give an absent field as null.
  void ReadFields(absl::FunctionRef<void(std::string_view key)> read_value) {
    json_.ReadObject(
        [&](std::string_view key) { json_.Peek() == 'n' ? json_.Skip() : read_value(key); });
  }

  void ReadParameters(InferParameters& parameters) {
    ReadFields([&](std::string_view key) {
      if (++parameters_ > kMaxInferEntries) return json_.Fail(TooManyEntries("parameters"));
      const char first = json_.Peek();
      // The protocol has no such parameters, but some servers take them and so clients send them.
      if (first == '[' || first == '{') return json_.Skip();
      InferParameter& value = parameters[std::string(key)];
      if (first == '"') {
        value = json_.ReadString();
      } else if (first == 't' || first == 'f') {
        value = json_.ReadBool();
      } else if (const std::string_view text = json_.ReadNumber();
                 !absl::SimpleAtoi(text, &value.emplace<int64_t>())) {
        std::ignore = absl::SimpleAtod(text, &value.emplace<double>());
      }
    });
  }

  std::optional<bool> Flag(const InferParameters& parameters, std::string_view name) {
    const auto found = parameters.find(name);
    if (found == parameters.end()) return std::nullopt;
    if (const bool* flag = std::get_if<bool>(&found->second)) return *flag;
    json_.Fail(InvalidArgument("INVALID_REQUEST",
                               absl::StrCat("the parameter ", name, " must be true or false")));
    return std::nullopt;
  }

  Shape ReadShape() {
    Shape shape;
    json_.ReadArray([&] {
      if (!absl::SimpleAtoi(json_.ReadNumber(), &shape.emplace_back()) || shape.back() < 0) {
        json_.Fail("a shape's sizes must be whole numbers, and not negative");
      } else if (shape.size() > kMaxRank) {
        json_.Fail(absl::StrCat("a shape has at most ", kMaxRank, " sizes"));
      }
    });
    return shape;
  }

  void ReadInput() {
    if (body_.request.inputs.size() == kMaxInferEntries)
      return json_.Fail(TooManyEntries("inputs"));
    InferTensor& input = body_.request.inputs.emplace_back();
    bool has_name = false;
    bool has_shape = false;
    bool has_datatype = false;
    std::optional<size_t> data_position;
    std::optional<int64_t> count;
    ReadFields([&](std::string_view key) {
      if (key == "name" && !std::exchange(has_name, true)) {
        input.name = json_.ReadString();
      } else if (key == "shape" && !std::exchange(has_shape, true)) {
        input.shape = ReadShape();
      } else if (key == "datatype" && !std::exchange(has_datatype, true)) {
        const absl::StatusOr<Datatype> datatype = ParseDatatype(json_.ReadString());
        if (!datatype.ok()) return Blame(input, datatype.status().message());
        input.datatype = *datatype;
      } else if (key == "data" && !data_position.has_value()) {
        data_position = json_.position();
        // The elements can be read only once their datatype is known.
        if (!has_datatype) return json_.Skip();
        count = ReadData(input);
      } else if (key == "name" || key == "shape" || key == "datatype" || key == "data") {
        Blame(input, absl::StrCat("it has ", Quote(key), " twice"));
      } else {
        key == "parameters" ? ReadParameters(input.parameters) : json_.Skip();
      }
    });
    if (!has_name || !has_shape || !has_datatype) {
      return Blame(input, R"(each input needs a "name", a "shape" and a "datatype")");
    }
    if (data_position.has_value() && !count.has_value()) {
      const size_t end = json_.position();
      json_.Seek(*data_position);
      count = ReadData(input);
      json_.Seek(end);
    }
    count.has_value() ? CheckCount(input, *count) : TakeBinary(input);
  }

  int64_t ReadData(InferTensor& input) {
    std::string& bytes = body_.request.decoded->emplace_back();
    const int64_t count = ReadJsonElements(json_, input.datatype, bytes);
    input.bytes = bytes;
    return count;
  }

  void CheckCount(const InferTensor& input, int64_t count) {
    if (input.parameters.contains("binary_data_size")) {
      return Blame(input, R"(it has both "data" and the parameter binary_data_size)");
    }
    const absl::Status valid = ValidateType({DType::kUInt8, input.shape});
    if (!valid.ok()) return Blame(input, valid.message());
    if (count == ElementCount(input.shape)) return;
    Blame(input, absl::StrCat("shape ", ShapeText(input.shape), " has ", ElementCount(input.shape),
                              R"( elements, but "data" has )", count));
  }

  void TakeBinary(InferTensor& input) {
    // The service has the refusal for this.
    if (input.parameters.contains("shared_memory_region")) return;
    const auto found = input.parameters.find("binary_data_size");
    if (found == input.parameters.end()) {
      return Blame(input, R"(it needs "data", or the parameter binary_data_size)");
    }
    const int64_t* size = std::get_if<int64_t>(&found->second);
    if (size == nullptr || *size < 0) {
      return Blame(input, "its binary_data_size must be a whole number of bytes");
    }
    if (*size > std::ssize(binary_)) {
      return Blame(input, absl::StrCat("its binary_data_size is ", *size, ", but only ",
                                       binary_.size(), " bytes are left after the JSON, which the ",
                                       "header ", kJsonLengthHeader, " measures"));
    }
    input.bytes = binary_.substr(0, *size);
    binary_.remove_prefix(*size);
  }

  void ReadOutput() {
    std::vector<InferRequest::Output>& outputs = body_.request.outputs;
    if (outputs.size() == kMaxInferEntries) return json_.Fail(TooManyEntries("outputs"));
    InferRequest::Output& output = outputs.emplace_back();
    ReadFields([&](std::string_view key) {
      if (key == "name") {
        output.name = json_.ReadString();
      } else {
        key == "parameters" ? ReadParameters(output.parameters) : json_.Skip();
      }
    });
    if (const std::optional<bool> binary = Flag(output.parameters, "binary_data")) {
      body_.binary.by_name[output.name] = *binary;
    }
  }

  void Blame(const InferTensor& input, std::string_view problem) {
    json_.Fail(InvalidArgument("INVALID_TENSOR",
                               absl::StrCat("input ", Quote(input.name), ": ", problem)));
  }

  JsonReader json_;
  std::string_view binary_;  // What no input has taken yet.
  size_t parameters_ = 0;    // Of the request and all its tensors.
  InferBody body_;
};

void WriteParameters(const InferParameters& parameters, std::string& out) {
  out += '{';
  for (const auto& [name, value] : parameters) {
    if (out.back() != '{') out += ',';
    WriteJsonString(name, out);
    out += ':';
    std::visit(
        [&]<typename T>(const T& it) {
          if constexpr (std::is_same_v<T, std::string>) {
            WriteJsonString(it, out);
          } else if constexpr (std::is_same_v<T, bool>) {
            out += it ? "true" : "false";
          } else {
            absl::StrAppend(&out, it);
          }
        },
        value);
  }
  out += '}';
}

}  // namespace

absl::StatusOr<InferBody> ReadInferBody(std::string_view body, std::string_view json_length) {
  size_t length = body.size();
  if (!json_length.empty() && (!absl::SimpleAtoi(json_length, &length) || length > body.size())) {
    return InvalidArgument(
        "INVALID_REQUEST",
        absl::StrCat("the header ", kJsonLengthHeader, " is ", Quote(json_length),
                     ", but it must be the length of the JSON in a body of ", body.size(),
                     " bytes"));
  }
  if (length > 0 || json_length.empty()) {
    return BodyReader(body.substr(0, length), body.substr(length)).Read();
  }
  return InferBody{{.bare_input = body}, {.by_default = true}};
}

ReplyBody WriteReplyBody(const InferReply& reply, const BinaryOutputs& binary) {
  ReplyBody body;
  std::string& out = body.bytes;
  out += R"({"model_name":)";
  WriteJsonString(reply.model, out);
  out += R"(,"model_version":)";
  WriteJsonString(reply.version, out);
  if (!reply.id.empty()) WriteJsonString(reply.id, out += R"(,"id":)");
  WriteParameters(reply.parameters, out += R"(,"parameters":)");
  out += R"(,"outputs":[)";
  std::vector<std::string_view> appended;
  size_t appended_bytes = 0;
  for (const InferTensor& output : reply.outputs) {
    if (out.back() != '[') out += ',';
    WriteJsonString(output.name, out += R"({"name":)");
    absl::StrAppend(&out, R"(,"datatype":")", DatatypeName(output.datatype), R"(","shape":[)",
                    absl::StrJoin(output.shape, ","), "],");
    const auto asked = binary.by_name.find(output.name);
    if (asked == binary.by_name.end() ? binary.by_default : asked->second) {
      absl::StrAppend(&out, R"("parameters":{"binary_data_size":)", output.bytes.size(), "}");
      appended_bytes += appended.emplace_back(output.bytes).size();
    } else {
      WriteJsonElements(output, out += R"("data":)");
    }
    out += '}';
  }
  out += "]}";
  if (!appended.empty()) body.json_length = out.size();
  out.reserve(out.size() + appended_bytes);
  for (const std::string_view bytes : appended) out += bytes;
  return body;
}

}  // namespace gpuyard::server
