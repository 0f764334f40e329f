// Who is calling, and whether they may.
#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <grpc/grpc_security_constants.h>

#include "common/text.h"
#include "server/base/digest.h"
#include "server/rpc/identity.h"
#include "server/rpc/services.h"

namespace gpuyard::server {
namespace {

std::string_view HeaderOf(const grpc::CallbackServerContext& context, const char* name) {
  const auto header = context.client_metadata().find(name);
  if (header == context.client_metadata().end()) return {};
  return {header->second.data(), header->second.size()};
}

std::string PropertyOf(const grpc::AuthContext* peer, const char* name) {
  if (peer == nullptr) return "";
  const std::vector<grpc::string_ref> values = peer->FindPropertyValues(name);
  return values.empty() ? "" : std::string(values[0].data(), values[0].size());
}

absl::Status Unauthenticated(const char* reason, std::string_view cause) {
  return MakeError(absl::StatusCode::kUnauthenticated, reason,
                   absl::StrCat(cause, "; connect with the file from `gpuyard access add`"));
}

// The server stores nothing for a guest: its name is a digest of its key.
absl::StatusOr<Caller> GuestOrAnonymous(const grpc::CallbackServerContext& context, Role role) {
  constexpr size_t kKeyDigits = 64;
  constexpr size_t kNameDigits = 16;
  const std::string_view lasting = HeaderOf(context, "gpuyard-client-key");
  const std::string_view key = lasting.empty() ? HeaderOf(context, "gpuyard-process-key") : lasting;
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

absl::StatusOr<Caller> Authenticate(Core& core, const grpc::CallbackServerContext& context) {
  const std::shared_ptr<const grpc::AuthContext> peer =
      core.access.has_tls ? context.auth_context() : nullptr;
  // So worded that a listener of unknown kind would ask for credentials.
  const bool over_tls =
      peer != nullptr &&
      PropertyOf(peer.get(), GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME) != "insecure";
  const std::string_view authorization = HeaderOf(context, "authorization");
  const std::string_view token = absl::StripPrefix(authorization, "Bearer ");
  std::optional<UserEntry> entry;
  if (!authorization.empty()) {
    // A session's token is no good from another machine, should it ever get there.
    if (auto session = over_tls ? nullptr : core.local_socket.FindSession(token)) {
      return Caller{session->user, session, session->is_admin ? Role::kAdmin : Role::kUser};
    }
    entry = core.users.WithToken(token);
    if (!entry.has_value() && (over_tls || token.starts_with(kTokenPrefix))) {
      return Unauthenticated("BAD_CREDENTIALS", "the token is unknown, or has been removed");
    }
    if (!entry.has_value()) {
      return MakeError(absl::StatusCode::kUnauthenticated, "SESSION_EXPIRED",
                       "the token belongs to no open local session; connect again");
    }
  } else if (const std::string name = PropertyOf(peer.get(), GRPC_X509_CN_PROPERTY_NAME);
             !name.empty()) {
    entry = core.users.WithCertificate(name);
    if (!entry.has_value()) {
      return Unauthenticated("BAD_CREDENTIALS",
                             absl::StrCat("no user has the certificate of ", Quote(name)));
    }
  } else if (over_tls) {
    return Unauthenticated("NO_CREDENTIALS", "this address needs a token or a client certificate");
  } else {
    return GuestOrAnonymous(context, core.access.anonymous_role);
  }
  return Caller{std::move(entry->user), nullptr, entry->role};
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

absl::StatusOr<Caller> IdentifyCaller(Core& core, const grpc::CallbackServerContext& context,
                                      Role needed) {
  absl::StatusOr<Caller> caller = Authenticate(core, context);
  if (!caller.ok()) return caller;
  if (caller->role < needed) return Refusal(*caller, needed);
  if (int32_t task = 0; absl::SimpleAtoi(HeaderOf(context, "gpuyard-task"), &task) && task >= 0) {
    caller->task = task;
  }
  return caller;
}

absl::StatusOr<Caller> IdentifyOwner(Core& core, const grpc::CallbackServerContext& context,
                                     Identity needed, std::string_view action) {
  ASSIGN_OR_RETURN(Caller caller, IdentifyCaller(core, context, Role::kUser));
  RETURN_IF_ERROR(RequireIdentity(caller, needed, action));
  return caller;
}

}  // namespace gpuyard::server
