// Reads protobuf's text format without a schema. Triton's schema is large and keeps growing, and a
// parser with a schema cannot pass over all forms of a field that it does not know.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::server {

// A list is read as one field for each of its items.
struct TextField {
  std::string name;
  int line = 0;
  bool is_message = false;
  std::string value;              // A number, a name or a string's contents.
  std::vector<TextField> fields;  // Of a message.
};

// Errors name the line.
absl::StatusOr<std::vector<TextField>> ParseTextFormat(std::string_view text);

}  // namespace gpuyard::server
