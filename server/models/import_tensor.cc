#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>

#include <cstring>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "server/models/import.h"

namespace gpuyard::server {
namespace {

absl::Status Damaged(const onnx_file::Tensor& tensor, std::string_view problem) {
  return InvalidModel(absl::StrCat("its tensor ", Quote(tensor.name()), " is damaged: ", problem));
}

// An element is the low bytes of its number.
template <typename Numbers>
std::string Packed(const Numbers& numbers, int64_t element_bytes) {
  std::string bytes;
  bytes.reserve(numbers.size() * element_bytes);
  for (const auto& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number), element_bytes);
  }
  return bytes;
}

std::string GatherBytes(const onnx_file::Tensor& tensor, DType dtype) {
  if (tensor.has_raw()) return std::string(tensor.raw());
  if (dtype == DType::kFloat32) return Packed(tensor.floats(), sizeof(float));
  if (dtype == DType::kFloat64) return Packed(tensor.doubles(), sizeof(double));
  if (dtype == DType::kInt64) return Packed(tensor.int64s(), sizeof(int64_t));
  if (dtype == DType::kUInt32 || dtype == DType::kUInt64)
    return Packed(tensor.uint64s(), DTypeSize(dtype));
  return Packed(tensor.int32s(), DTypeSize(dtype));
}

}  // namespace

absl::StatusOr<Weight> ImportTensor(const onnx_file::Tensor& tensor, const OnnxDataFiles& files) {
  const std::optional<DType> dtype = DTypeOfOnnxNumber(tensor.dtype());
  if (!dtype.has_value()) {
    return absl::UnimplementedError(absl::StrCat("tensors of ", OnnxDTypeName(tensor.dtype())));
  }
  Weight weight{.type = {*dtype, {tensor.shape().begin(), tensor.shape().end()}}};
  if (const absl::Status valid = ValidateType(weight.type); !valid.ok()) {
    return Damaged(tensor, valid.message());
  }
  // The parser copies short fields, and points into the file for the others.
  const auto flat = tensor.raw().TryFlat();
  const std::string_view file = files.at("");
  const bool in_file = IsExternal(tensor) || (flat.has_value() && flat->data() >= file.data() &&
                                              flat->data() < file.data() + file.size());
  std::string gathered;
  if (IsExternal(tensor)) {
    ASSIGN_OR_RETURN(weight.bytes, ExternalBytes(tensor, files));
    // With no length given, it reaches to the end of its file.
    weight.bytes = weight.bytes.substr(0, ByteSize(weight.type));
  } else {
    weight.bytes = in_file ? *flat : std::string_view(gathered = GatherBytes(tensor, *dtype));
  }
  if (std::ssize(weight.bytes) != ByteSize(weight.type)) {
    return Damaged(tensor, absl::StrCat(TypeText(weight.type), " takes ", ByteSize(weight.type),
                                        " bytes, but it has ", weight.bytes.size()));
  }
  if (in_file) return weight;
  ASSIGN_OR_RETURN(weight.decoded, CopyOf(weight));
  weight.bytes = {reinterpret_cast<const char*>(weight.decoded.bytes().data()), gathered.size()};
  return weight;
}

absl::StatusOr<Tensor> CopyOf(const Weight& weight) {
  ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(weight.type));
  std::ranges::copy(std::as_bytes(std::span(weight.bytes)), copy.mutable_bytes().begin());
  return copy;
}

}  // namespace gpuyard::server
