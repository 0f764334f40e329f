// Changes the folder that says who may call a server (docs/security.md).
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "client/cli/json.h"
#include "common/unique_fd.h"
#include "common/users_file.h"

namespace gpuyard::cli {

// Holds the folder's lock, so that two admins lose none of each other's changes.
class AccessFolder {
 public:
  // Makes the folder if need be.
  static absl::StatusOr<AccessFolder> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  absl::StatusOr<UsersFile> Users() const;
  // Gives a connection file that lacks only `addresses`, and for a user with a client certificate
  // that too. Makes the server's certificate if there is none.
  absl::StatusOr<Json> Add(const std::string& user, Role role, bool with_token) const;
  // Gives the number of entries that the user had.
  absl::StatusOr<int> Remove(const std::string& user) const;

 private:
  absl::Status Write(const char* name, std::string_view text) const;
  absl::StatusOr<Json> DescribeCertificate() const;

  std::filesystem::path path_;
  UniqueFd lock_;
};

}  // namespace gpuyard::cli
