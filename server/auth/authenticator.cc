#include "server/auth/authenticator.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/digest.h"

namespace gpuyard::server {
namespace {

absl::Status Unauthenticated(const char* reason, std::string_view cause) {
  return MakeError(absl::StatusCode::kUnauthenticated, reason,
                   absl::StrCat(cause, "; connect with the file from `gpuyard access add`"));
}

// The server stores nothing for a guest: its name is a digest of its key.
absl::StatusOr<Caller> GuestOrAnonymous(const Credentials& credentials, Role role) {
  constexpr size_t kKeyDigits = 64;
  constexpr size_t kNameDigits = 16;
  const std::string_view lasting = credentials.client_key;
  const std::string_view key = lasting.empty() ? credentials.process_key : lasting;
  if (key.empty()) {
    return Caller{.user = std::string(kAnonymous), .role = role, .identity = Identity::kNone};
  }
  if (key.size() != kKeyDigits || !std::ranges::all_of(key, absl::ascii_isxdigit)) {
    return MakeError(
        absl::StatusCode::kUnauthenticated, "BAD_CREDENTIALS",
        "a client's key must be 64 hexadecimal digits, as from `openssl rand -hex 32`");
  }
  return Caller{.user = absl::StrCat(kGuestPrefix, Digest(key).substr(0, kNameDigits)),
                .role = role,
                .identity = lasting.empty() ? Identity::kForOneProcess : Identity::kLasting};
}

absl::Status Refusal(const Caller& caller, Role needed) {
  if (caller.role == Role::kNone &&
      (caller.user == kAnonymous || caller.user.starts_with(kGuestPrefix))) {
    return Unauthenticated("NO_CREDENTIALS", "this server answers no guest or anonymous caller");
  }
  return MakeError(
      absl::StatusCode::kPermissionDenied, needed == Role::kAdmin ? "NOT_ADMIN" : "NOT_PERMITTED",
      absl::StrCat("this call needs the role ", RoleName(needed), ", and ", caller.user,
                   " has the role ", RoleName(caller.role),
                   needed == Role::kAdmin
                       ? "; on the server's machine, root and the group gpuyard-admin have it"
                       : "; ask an admin for a connection file"),
      {{"role", std::string(RoleName(needed))}});
}

}  // namespace

absl::StatusOr<Caller> Authenticator::Authenticate(const Credentials& credentials) {
  const bool over_tls = credentials.over_tls;
  const std::string_view authorization = credentials.authorization;
  const std::string_view token = absl::StripPrefix(authorization, "Bearer ");
  std::optional<UserEntry> entry;
  if (!authorization.empty()) {
    // A session's token is no good from another machine, should it ever get there.
    if (auto session = over_tls ? nullptr : sessions_.FindSession(token)) {
      return Caller{session->user, session, session->is_admin ? Role::kAdmin : Role::kUser};
    }
    entry = users_.WithToken(token);
    if (!entry.has_value() && (over_tls || token.starts_with(kTokenPrefix))) {
      return Unauthenticated("BAD_CREDENTIALS", "the token is unknown, or has been removed");
    }
    if (!entry.has_value()) {
      return MakeError(absl::StatusCode::kUnauthenticated, "SESSION_EXPIRED",
                       "the token belongs to no open local session; connect again");
    }
  } else if (const std::string& name = credentials.certificate_name; !name.empty()) {
    entry = users_.WithCertificate(name);
    if (!entry.has_value()) {
      return Unauthenticated("BAD_CREDENTIALS",
                             absl::StrCat("no user has the certificate of ", Quote(name)));
    }
  } else if (over_tls) {
    return Unauthenticated("NO_CREDENTIALS", "this address needs a token or a client certificate");
  } else {
    return GuestOrAnonymous(credentials, options_.anonymous_role);
  }
  return Caller{std::move(entry->user), nullptr, entry->role};
}

absl::StatusOr<Caller> Authenticator::Identify(const Credentials& credentials, Role needed) {
  absl::StatusOr<Caller> caller = Authenticate(credentials);
  if (caller.ok() && caller->role < needed) return Refusal(*caller, needed);
  return caller;
}

}  // namespace gpuyard::server
