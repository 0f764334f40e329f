// The file that --config names, which sets flags in TOML.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace gpuyard::server {

using Settings = std::vector<CLI::ConfigItem>;

// A key or a choice in lower case, and with - for _.
std::string UsualSpelling(std::string word);

// `check` throws as ApplySettings does. An error names the file and the line.
absl::StatusOr<Settings> ReadConfigFile(const std::string& path,
                                        absl::FunctionRef<void(const Settings&)> check);

// Sets those flags of `app` that are not yet set. Throws CLI::ParseError at a mistake.
void ApplySettings(const Settings& settings, CLI::App& app);

}  // namespace gpuyard::server
