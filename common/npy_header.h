// The header of a .npy file: a magic string, a version, a length and a Python dictionary.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "common/input_file.h"
#include "gpuyard/shape.h"

namespace gpuyard {

struct NpyHeader {
  TensorType type;  // ValidateType accepts it.
  bool fortran_order = false;
  bool big_endian = false;
};

// Leaves `file` at the first element.
absl::StatusOr<NpyHeader> ReadNpyHeader(InputFile& file);

// For little-endian elements in row-major order.
absl::StatusOr<std::string> FormatNpyHeader(const TensorType& type);
// `descr` is NumPy's code for the dtype, such as "<U8".
std::string FormatNpyHeader(std::string_view descr, const Shape& shape);

}  // namespace gpuyard
