#include "server/api/grpc/tls.h"

#include <absl/strings/str_cat.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <unistd.h>

#include "common/users_file.h"

namespace gpuyard::server {

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadTls(
    const std::filesystem::path& folder) {
  constexpr unsigned kReloadSeconds = 1;
  const std::string key = folder / kKeyFile;
  const std::string certificate = folder / kCertificateFile;
  std::string authority = folder / kClientAuthorityFile;
  if (access(authority.c_str(), F_OK) != 0) authority.clear();
  for (const std::string& file : {key, certificate, authority}) {
    if (file.empty() || access(file.c_str(), R_OK) == 0) continue;
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", file));
  }
  const auto provider = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      key, certificate, authority, kReloadSeconds);
  if (const absl::Status valid = provider->ValidateCredentials(); !valid.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("the certificates or the key in ",
                                                   folder.string(),
                                                   " are not PEM files: ", valid.message()));
  }
  grpc::experimental::TlsServerCredentialsOptions options(provider);
  options.watch_identity_key_cert_pairs();
  if (!authority.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

}  // namespace gpuyard::server
