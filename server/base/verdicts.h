// What GPU workers have found when they checked their fast paths. Each verdict is a file in the
// folder of compiled kernels, and is a cache as those are.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gpuyard::server {

struct Verdict {
  std::string subject;   // Such as "CUDA graphs on NVIDIA H100".
  std::string versions;  // Of the driver and the libraries.
  std::string fault;     // Empty if the path is right.
};

// With an empty or unwritable folder, nothing is kept.
void WriteVerdict(const std::filesystem::path& cache_folder, const Verdict& verdict);
std::optional<Verdict> ReadVerdict(const std::filesystem::path& cache_folder,
                                   const std::string& subject);
std::vector<Verdict> ListVerdicts(const std::filesystem::path& cache_folder);

}  // namespace gpuyard::server
