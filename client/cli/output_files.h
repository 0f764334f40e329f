// Saves a job's outputs. Their names are the user's text, and may be anything.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <map>
#include <stop_token>
#include <string>

#include "gpuyard/tensor.h"

namespace gpuyard::cli {

// Makes the folder if need be, so that a bad one fails before the job runs.
absl::Status PrepareOutputFolder(const std::filesystem::path& folder);

// Writes each as folder/NAME.npy, and gives the paths by name.
absl::StatusOr<std::map<std::string, std::string>> SaveOutputs(
    const std::filesystem::path& folder, const std::map<std::string, Tensor>& outputs,
    const std::stop_token& stop);

// Finds a bad path before the job runs, and leaves any file there as it is.
absl::Status CheckTraceFile(const std::filesystem::path& path);
absl::Status SaveTrace(const std::filesystem::path& path, std::string_view trace);

}  // namespace gpuyard::cli
