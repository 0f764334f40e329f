#include "gpuyard/dtype.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <string>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

struct DTypeInfo {
  std::string_view name;
  int64_t size;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 13> kDTypes = {{{"float32", 4},
                                                {"float64", 8},
                                                {"float16", 2},
                                                {"bfloat16", 2},
                                                {"int32", 4},
                                                {"int64", 8},
                                                {"uint8", 1},
                                                {"int8", 1},
                                                {"bool", 1},
                                                {"int16", 2},
                                                {"uint16", 2},
                                                {"uint32", 4},
                                                {"uint64", 8}}};
static_assert(kDTypes.size() == static_cast<size_t>(kLastDType) + 1);

}  // namespace

std::string_view DTypeName(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

int64_t DTypeSize(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].size; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (absl::EqualsIgnoreCase(kDTypes[i].name, name)) return static_cast<DType>(i);
  }
  std::string known;
  for (const DTypeInfo& info : kDTypes)
    absl::StrAppend(&known, known.empty() ? "" : ", ", info.name);
  return InvalidArgument("DTYPE_MISMATCH",
                         absl::StrCat("unknown dtype ", Quote(name), "; use one of ", known));
}

}  // namespace gpuyard
