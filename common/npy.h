// NumPy's .npy files. Errors name the file, and a malformed one has the reason INVALID_FILE.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <span>
#include <string>

#include "common/input_file.h"
#include "common/replace_file.h"
#include "gpuyard/tensor.h"

namespace gpuyard {

// Reads any header version, element order and byte order, from a file or a pipe. Like
// numpy.load, it reads the first array of a file that holds several.
absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path);

// The same, but its errors do not name a file.
absl::StatusOr<Tensor> ReadNpyFrom(InputFile& file);

// Reads only the header, and checks the length of a file that has one.
absl::StatusOr<TensorType> ReadNpyType(const std::filesystem::path& path);

// Replaces `path` whole or not at all. Refuses bfloat16, which NumPy lacks.
absl::Status WriteNpy(const std::filesystem::path& path, const Tensor& tensor,
                      const FileOptions& options = {});

// Writes NumPy's fixed-width strings, which need no pickle: Unicode if all are UTF-8, and otherwise
// bytes.
absl::Status WriteNpy(const std::filesystem::path& path, const Shape& shape,
                      std::span<const std::string> strings, const FileOptions& options = {});

}  // namespace gpuyard
