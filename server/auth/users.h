#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <mutex>
#include <optional>

#include "common/users_file.h"

namespace gpuyard::server {

// The callers that the users file names. A missing file names none. Thread-safe.
class Users {
 public:
  explicit Users(std::filesystem::path file) : file_(std::move(file)) {}

  // Reads the file if it has changed. Its good lines count even if it fails for a bad one, so that
  // a slip never keeps a revoked token alive.
  absl::Status Reload();

  // Both look at the file again before they give nothing, so a new user need not wait.
  std::optional<UserEntry> WithToken(std::string_view token);
  std::optional<UserEntry> WithCertificate(std::string_view common_name);

 private:
  template <typename Matches>
  std::optional<UserEntry> Find(const Matches& matches);

  const std::filesystem::path file_;
  std::mutex reading_;
  std::optional<std::string> version_;  // Of the file, as it was last read.
  std::mutex mutex_;
  std::vector<UserEntry> entries_;
};

}  // namespace gpuyard::server
