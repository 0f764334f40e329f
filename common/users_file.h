// The file that lists who may call a server from other machines (docs/security.md). The server
// reads it, and `gpuyard access` writes it.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

namespace gpuyard {

// Each may do all that those before it may.
enum class Role : uint8_t { kNone, kViewer, kUser, kAdmin };

std::string_view RoleName(Role role);
absl::StatusOr<Role> ParseRole(std::string_view name);

// The user of all callers who have proved nothing.
inline constexpr std::string_view kAnonymous = "anonymous";

// The tokens that `gpuyard access` makes start with this, so that scanners can find leaked ones.
inline constexpr std::string_view kTokenPrefix = "gpuyard_";

// The files of an access folder.
inline constexpr char kUsersFile[] = "users";
inline constexpr char kCertificateFile[] = "tls.crt";
inline constexpr char kKeyFile[] = "tls.key";
inline constexpr char kClientAuthorityFile[] = "client-ca.crt";

// One line: "NAME ROLE sha256:HEX" for a token, or "NAME ROLE certificate".
struct UserEntry {
  std::string user;
  Role role = Role::kUser;
  std::string token_digest;  // Empty for a client certificate whose common name is `user`.

  std::string Line() const;
};

struct UsersFile {
  std::vector<UserEntry> entries;
  std::vector<std::string> mistakes;  // Such as "line 3: ...". Those lines have no entry.
};

absl::Status CheckUserName(std::string_view user);
UsersFile ParseUsersFile(std::string_view text);

}  // namespace gpuyard
