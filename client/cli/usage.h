// What `gpuyard usage` prints for programs.
#pragma once

#include <string>
#include <vector>

#include "client/cli/command_line.h"
#include "client/cli/json.h"
#include "client/cpp/status_client.h"

namespace gpuyard::cli {

// {"usage": [...]}
Json UsageJson(const std::vector<v1::Usage>& usage);
// A heading and a line for each user. An unknown figure is an empty cell.
std::string UsageCsv(const std::vector<v1::Usage>& usage);

// Reads --from and --to, of which either may be empty. A day given as `to` is included.
absl::StatusOr<UsageRange> ParseUsageRange(std::string_view from, std::string_view to);

void AddUsageCommand(Command program);

}  // namespace gpuyard::cli
