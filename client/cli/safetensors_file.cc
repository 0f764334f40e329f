// .safetensors: the length of a JSON header, that header, and the arrays' bytes.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "client/cli/array_files.h"
#include "client/cli/json.h"
#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

constexpr auto kSafetensorsDTypes =
    std::to_array<std::pair<std::string_view, DType>>({{"F64", DType::kFloat64},
                                                       {"F32", DType::kFloat32},
                                                       {"F16", DType::kFloat16},
                                                       {"BF16", DType::kBFloat16},
                                                       {"I64", DType::kInt64},
                                                       {"I32", DType::kInt32},
                                                       {"I16", DType::kInt16},
                                                       {"I8", DType::kInt8},
                                                       {"U64", DType::kUInt64},
                                                       {"U32", DType::kUInt32},
                                                       {"U16", DType::kUInt16},
                                                       {"U8", DType::kUInt8},
                                                       {"BOOL", DType::kBool}});

absl::Status DamagedSafetensors() {
  return InvalidFile("it is truncated or damaged, or is not a .safetensors file; save it again");
}

bool IsListOfSizes(const nlohmann::json& list) {
  return list.is_array() && std::ranges::all_of(list, [](const nlohmann::json& it) {
           return it.is_number_unsigned() && it.get<uint64_t>() <= INT64_MAX / 2;
         });
}

class SafetensorsFile final : public ArrayFile {
 public:
  SafetensorsFile(std::filesystem::path path, nlohmann::json header, int64_t data_start)
      : path_(std::move(path)), header_(std::move(header)), data_start_(data_start) {}

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    for (const auto& entry : header_.items()) {
      if (entry.key() != "__metadata__") names.push_back(entry.key());
    }
    return names;
  }

  absl::StatusOr<Tensor> Read(const std::string& name, DType /*dtype*/) const override {
    const nlohmann::json& entry = header_.at(name);
    if (!entry.contains("dtype") || !entry.contains("shape") || !entry.contains("data_offsets") ||
        !entry["dtype"].is_string() || !IsListOfSizes(entry["shape"]) ||
        !IsListOfSizes(entry["data_offsets"]) || entry["data_offsets"].size() != 2) {
      return DamagedSafetensors();
    }
    const auto code = entry["dtype"].get<std::string>();
    const auto dtype =
        std::ranges::find_if(kSafetensorsDTypes, [&](const auto& it) { return it.first == code; });
    if (dtype == kSafetensorsDTypes.end()) {
      return InvalidFile(absl::StrCat("gpuyard has no dtype for ", Quote(code),
                                      "; convert the array, as to float32"));
    }
    const auto sizes = entry["shape"].get<std::vector<int64_t>>();
    const TensorType type{dtype->second, Shape(sizes.begin(), sizes.end())};
    RETURN_IF_ERROR(ValidateType(type));
    const auto offsets = entry["data_offsets"].get<std::array<int64_t, 2>>();
    ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path_));
    if (offsets[1] - offsets[0] != ByteSize(type) || !file.Seek(data_start_ + offsets[0]).ok() ||
        *file.remaining() < ByteSize(type)) {
      return DamagedSafetensors();
    }
    ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type));
    ASSIGN_OR_RETURN(const size_t count, file.Read(tensor.mutable_bytes()));
    if (count < tensor.bytes().size()) return DamagedSafetensors();
    return tensor;
  }

 private:
  const std::filesystem::path path_;
  const nlohmann::json header_;
  const int64_t data_start_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ArrayFile>> OpenSafetensors(const std::filesystem::path& path) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  if (!file.remaining()) {
    return InvalidFile("a .safetensors file cannot be read from a pipe; save it as a file");
  }
  uint64_t length = 0;
  RETURN_IF_ERROR(file.Read(std::as_writable_bytes(std::span(&length, 1))).status());
  if (length > kMaxHeaderBytes || std::cmp_greater(length, *file.remaining())) {
    return DamagedSafetensors();
  }
  std::string text(length, '\0');
  RETURN_IF_ERROR(file.Read(std::as_writable_bytes(std::span(text))).status());
  nlohmann::json header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return DamagedSafetensors();
  return std::make_unique<SafetensorsFile>(path, std::move(header),
                                           static_cast<int64_t>(sizeof length + length));
}

}  // namespace gpuyard::cli
