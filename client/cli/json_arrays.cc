// Arrays in JSON: a number or nested lists, an object with "shape" and "data" or "value", or an
// object that has such arrays by name.

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "client/cli/array_files.h"
#include "client/cli/conversion.h"
#include "client/cli/json.h"
#include "client/cpp/json_comments.h"
#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

// It keeps an object's keys sorted, and so finds them quickly.
using PlainJson = nlohmann::json;

// Null unless `json` is an array in the form of an object.
const PlainJson* ElementsOfObject(const PlainJson& json) {
  if (!json.is_object() || !json.contains("shape")) return nullptr;
  return json.contains("data") ? &json["data"] : json.contains("value") ? &json["value"] : nullptr;
}

absl::StatusOr<internal::Element> ReadJsonElement(const PlainJson& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (!json.is_string()) {
    return InvalidFile(json.is_array() ? "its lists are nested unevenly"
                                       : absl::StrCat("it has a JSON ", json.type_name(),
                                                      " where a number must be"));
  }
  // Writers put in quotes what JSON would change, such as "NaN" and large integers.
  const auto& text = json.get_ref<const std::string&>();
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (uint64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (double real = 0; absl::SimpleAtod(text, &real)) return real;
  return InvalidFile(absl::StrCat(Quote(text), " is not a number"));
}

// With no tensor, it only checks that the lists have that shape.
absl::Status FillFromJson(const PlainJson& json, std::span<const int64_t> shape, Tensor* tensor,
                          int64_t& next) {
  if (shape.empty()) {
    if (tensor == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const internal::Element element, ReadJsonElement(json));
    return StoreElement(element, next++, *tensor);
  }
  if (!json.is_array() || std::cmp_not_equal(json.size(), shape[0])) {
    return InvalidFile("its lists have different lengths; those at one depth must have the same");
  }
  for (const PlainJson& entry : json) {
    RETURN_IF_ERROR(FillFromJson(entry, shape.subspan(1), tensor, next));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ReadJsonArray(const PlainJson& json, DType dtype) {
  const PlainJson* inner = ElementsOfObject(json);
  const PlainJson& elements = inner != nullptr ? *inner : json;
  TensorType nested{dtype, {}};
  for (const PlainJson* list = &elements; list != nullptr && list->is_array();
       list = list->empty() ? nullptr : &list->front()) {
    nested.shape.push_back(std::ssize(*list));
  }
  RETURN_IF_ERROR(ValidateType(nested));
  int64_t next = 0;
  RETURN_IF_ERROR(FillFromJson(elements, nested.shape, nullptr, next));
  TensorType type = nested;
  if (inner != nullptr) {
    type.shape.clear();
    for (const PlainJson& size : json["shape"]) {
      type.shape.push_back(size.is_number_integer() ? size.get<int64_t>() : -1);
    }
    if (!ValidateType(type).ok() || ElementCount(type.shape) != ElementCount(nested.shape)) {
      return InvalidFile(
          absl::StrCat("its \"shape\" does not fit its ", ElementCount(nested.shape), " elements"));
    }
  }
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type));
  RETURN_IF_ERROR(FillFromJson(elements, nested.shape, &tensor, next));
  return tensor;
}

class JsonArrays final : public ArrayFile {
 public:
  explicit JsonArrays(PlainJson json) : json_(std::move(json)) {}

  std::vector<std::string> Names() const override {
    if (IsOneArray()) return {""};
    std::vector<std::string> names;
    for (const auto& entry : json_.items()) names.push_back(entry.key());
    return names;
  }

  absl::StatusOr<Tensor> Read(const std::string& name, DType dtype) const override {
    return ReadJsonArray(IsOneArray() ? json_ : json_.at(name), dtype);
  }

 private:
  bool IsOneArray() const { return !json_.is_object() || ElementsOfObject(json_) != nullptr; }

  const PlainJson json_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ArrayFile>> OpenJsonArrays(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = size_t{512} << 20;
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  internal::JsonCommentFilter filter;
  std::string text;
  std::string piece(64 << 10, '\0');
  for (size_t count = piece.size(); count == piece.size();) {
    ASSIGN_OR_RETURN(count, file.Read(std::as_writable_bytes(std::span(piece))));
    text += filter.Pass(std::string_view(piece).substr(0, count));
    if (text.size() + file.remaining().value_or(0) > kMaxBytes) {
      return InvalidFile(absl::StrCat("a JSON input may have at most ", BytesText(kMaxBytes),
                                      "; save the array as .npy"));
    }
  }
  try {
    return std::make_unique<JsonArrays>(PlainJson::parse(text));
  } catch (const PlainJson::exception& error) {
    // The library's message starts with its own error number.
    const std::string_view message = error.what();
    return InvalidFile(
        absl::StrCat(Abbreviate(message.substr(message.find("] ") + 2), 200),
                     R"(; it must be JSON in UTF-8, with "NaN" and "Infinity" in quotes)"));
  }
}

}  // namespace gpuyard::cli
