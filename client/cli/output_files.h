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

}  // namespace gpuyard::cli
