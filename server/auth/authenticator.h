#pragma once

#include "server/auth/local_socket.h"
#include "server/auth/users.h"

namespace gpuyard::server {

struct AccessOptions {
  std::filesystem::path folder;  // Of the users file and the certificates.
  Role anonymous_role = Role::kUser;
  bool has_tls = false;
};

// What a call presents, in any protocol. A part that it lacks is empty.
struct Credentials {
  std::string_view authorization;
  std::string_view client_key;
  std::string_view process_key;
  bool over_tls = false;
  std::string certificate_name;  // The common name of a verified client certificate.
};

// Decides who is calling, and whether they may. Thread-safe.
class Authenticator {
 public:
  Authenticator(AccessOptions options, LocalSocket& sessions)
      : options_(std::move(options)),
        sessions_(sessions),
        users_(options_.folder.empty() ? "" : options_.folder / kUsersFile) {}

  // Fails unless the caller has at least that role.
  absl::StatusOr<Caller> Identify(const Credentials& credentials, Role needed);

  absl::Status ReloadUsers() { return users_.Reload(); }
  const AccessOptions& options() const { return options_; }

 private:
  absl::StatusOr<Caller> Authenticate(const Credentials& credentials);

  const AccessOptions options_;
  LocalSocket& sessions_;
  Users users_;
};

}  // namespace gpuyard::server
