// Reads a call's credentials from its headers and its connection.
#include <grpc/grpc_security_constants.h>

#include "server/api/grpc/services.h"
#include "server/auth/identity.h"

namespace gpuyard::server {
namespace {

std::string PropertyOf(const grpc::AuthContext* peer, const char* name) {
  if (peer == nullptr) return "";
  const std::vector<grpc::string_ref> values = peer->FindPropertyValues(name);
  return values.empty() ? "" : std::string(values[0].data(), values[0].size());
}

Credentials CredentialsOf(const grpc::CallbackServerContext& context, bool has_tls) {
  const std::shared_ptr<const grpc::AuthContext> peer = has_tls ? context.auth_context() : nullptr;
  return {
      .authorization = HeaderOf(context, "authorization"),
      .client_key = HeaderOf(context, "gpuyard-client-key"),
      .process_key = HeaderOf(context, "gpuyard-process-key"),
      // So worded that a listener of unknown kind would ask for credentials.
      .over_tls = peer != nullptr &&
                  PropertyOf(peer.get(), GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME) != "insecure",
      .certificate_name = PropertyOf(peer.get(), GRPC_X509_CN_PROPERTY_NAME)};
}

// A caller may give up all its rights but a viewer's, as a page that others look at does.
absl::StatusOr<Caller> AsViewer(const Caller& caller, std::string_view role, Role needed) {
  if (role != "viewer") {
    return InvalidArgument("INVALID_REQUEST", "the header gpuyard-role can only be \"viewer\"");
  }
  if (needed > Role::kViewer) {
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_PERMITTED",
                     "this call needs more than a viewer's rights, which are all that it asked "
                     "for with the header gpuyard-role",
                     {{"role", std::string(RoleName(needed))}});
  }
  return Caller{.user = std::string(kAnonymous),
                .role = std::min(caller.role, Role::kViewer),
                .task = caller.task,
                .identity = Identity::kNone};
}

}  // namespace

std::string_view HeaderOf(const grpc::CallbackServerContext& context, const char* name) {
  const auto header = context.client_metadata().find(name);
  if (header == context.client_metadata().end()) return {};
  return {header->second.data(), header->second.size()};
}

absl::StatusOr<Caller> IdentifyCaller(const Parts& parts,
                                      const grpc::CallbackServerContext& context, Role needed) {
  Authenticator& authenticator = parts.authenticator;
  absl::StatusOr<Caller> caller =
      authenticator.Identify(CredentialsOf(context, authenticator.options().has_tls), needed);
  if (!caller.ok()) return caller;
  if (int32_t task = 0; absl::SimpleAtoi(HeaderOf(context, "gpuyard-task"), &task) && task >= 0) {
    caller->task = task;
  }
  if (const std::string_view role = HeaderOf(context, "gpuyard-role"); !role.empty()) {
    return AsViewer(*caller, role, needed);
  }
  return caller;
}

absl::StatusOr<Caller> IdentifyOwner(const Parts& parts, const grpc::CallbackServerContext& context,
                                     Identity needed, std::string_view action) {
  ASSIGN_OR_RETURN(Caller caller, IdentifyCaller(parts, context, Role::kUser));
  RETURN_IF_ERROR(RequireIdentity(caller, needed, action));
  return caller;
}

}  // namespace gpuyard::server
