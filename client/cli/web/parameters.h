#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "client/cli/web/http_server.h"
#include "gpuyard/call_options.h"

namespace gpuyard::cli {

// A request's parameters, which stand for a command's flags. An empty one counts as not given.
class Parameters {
 public:
  // Fails if a parameter is repeated, or is not among the words of `known`.
  static absl::StatusOr<Parameters> Read(const HttpFields& fields, std::string_view known);

  std::string Text(const char* name) const;
  absl::StatusOr<std::string> Required(const char* name) const;
  // It is on if it is there, unless it is "0" or "false".
  bool Switch(const char* name) const;
  absl::StatusOr<std::optional<int32_t>> Count(const char* name) const;
  absl::StatusOr<std::optional<Seconds>> Time(const char* name) const;

 private:
  HttpFields fields_;
};

}  // namespace gpuyard::cli
