// Saves a job's outputs and its trace. The outputs' names are the user's text, and may be anything.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <filesystem>
#include <map>
#include <set>
#include <stop_token>
#include <string>
#include <utility>

#include "gpuyard/job.h"

namespace gpuyard::cli {

// Each finds a bad path before the job runs. The first makes the folder if need be.
absl::Status PrepareOutputFolder(const std::filesystem::path& folder);
absl::Status CheckTraceFile(const std::filesystem::path& path);

// The files of one result, none of which replaces another.
class ResultFiles {
 public:
  // With `sync`, each file is on disk by the time that it counts as saved.
  explicit ResultFiles(bool sync) : sync_(sync) {}

  // Writes each as folder/NAME.npy.
  absl::Status SaveOutputs(const std::filesystem::path& folder, const Result& result,
                           const std::stop_token& stop);
  absl::Status SaveTrace(const std::filesystem::path& path, std::string_view trace);

  // By the names of the outputs.
  const std::map<std::string, std::string>& paths() const { return paths_; }
  // Fails if something went to a pipe or a device, where it may be gone.
  absl::Status CheckAllOnDisk() const;

 private:
  using FileId = std::pair<dev_t, ino_t>;

  std::filesystem::path ChoosePath(const std::filesystem::path& folder,
                                   const std::string& name) const;
  bool IsTaken(const std::filesystem::path& path) const;
  void Take(const std::filesystem::path& path);

  const bool sync_;
  std::map<std::string, std::string> paths_;
  std::set<FileId> taken_;
  std::filesystem::path not_on_disk_;
};

}  // namespace gpuyard::cli
