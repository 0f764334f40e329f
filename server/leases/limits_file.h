#pragma once

#include <filesystem>

#include "server/leases/user_limits.h"

namespace gpuyard::server {

// Follows the file `limits` of the access folder, and the Unix groups that it names. It may wait
// for the disk or a directory service, so keep it off the executor.
class LimitsFile {
 public:
  explicit LimitsFile(const std::filesystem::path& folder)
      : path_(folder.empty() ? "" : folder / "limits") {}

  // A missing file sets no limits.
  absl::StatusOr<Limits> Read();
  // Call it once a second. It reads the file if that has changed, and otherwise once a minute for
  // the Unix groups.
  std::optional<absl::StatusOr<Limits>> Poll();

 private:
  std::string Version() const;

  const std::filesystem::path path_;
  std::string read_version_;
  std::string seen_version_;
  Clock::time_point read_at_;
};

}  // namespace gpuyard::server
