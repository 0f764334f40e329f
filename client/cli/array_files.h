// Files that hold arrays by name: .npz, .safetensors and JSON. Errors do not name the file.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/errors.h"
#include "gpuyard/tensor.h"

namespace gpuyard::cli {

class ArrayFile {
 public:
  virtual ~ArrayFile() = default;

  virtual std::vector<std::string> Names() const = 0;
  // `name` is one of Names. `dtype` is for a format that stores none.
  virtual absl::StatusOr<Tensor> Read(const std::string& name, DType dtype) const = 0;
};

absl::StatusOr<std::unique_ptr<ArrayFile>> OpenNpz(const std::filesystem::path& path);
absl::StatusOr<std::unique_ptr<ArrayFile>> OpenSafetensors(const std::filesystem::path& path);
// A file that is one array gives it the name "".
absl::StatusOr<std::unique_ptr<ArrayFile>> OpenJsonArrays(const std::filesystem::path& path);

inline absl::Status InvalidFile(std::string_view cause) {
  return InvalidArgument("INVALID_FILE", cause);
}

}  // namespace gpuyard::cli
