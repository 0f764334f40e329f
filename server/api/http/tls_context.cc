#include "server/api/http/tls_context.h"

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/users_file.h"

namespace gpuyard::server {

absl::Status TlsContext::Reload() {
  const std::filesystem::path certificate = folder_ / kCertificateFile;
  const std::filesystem::path key = folder_ / kKeyFile;
  const std::filesystem::path authority = folder_ / kClientAuthorityFile;
  std::error_code ignored;
  const std::array times = {last_write_time(certificate, ignored), last_write_time(key, ignored),
                            last_write_time(authority, ignored)};
  if (current_ != nullptr && times == change_times_) return absl::OkStatus();

  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const made = context.get();
  const bool has_authority = exists(authority, ignored);
  if (made == nullptr || SSL_CTX_set_min_proto_version(made, TLS1_2_VERSION) != 1 ||
      SSL_CTX_use_certificate_chain_file(made, certificate.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(made, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(made) != 1 ||
      (has_authority && SSL_CTX_load_verify_file(made, authority.c_str()) != 1)) {
    std::array<char, 256> cause{};
    ERR_error_string_n(ERR_get_error(), cause.data(), cause.size());
    ERR_clear_error();
    return absl::InvalidArgumentError(absl::StrCat("cannot use the certificates and the key in ",
                                                   folder_.string(), ": ", cause.data()));
  }
  if (has_authority) SSL_CTX_set_verify(made, SSL_VERIFY_PEER, nullptr);
  // No session is resumed, so each connection's certificate is checked anew.
  SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(made, 0);
  SSL_CTX_set_options(made, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE);
  current_ = context;
  change_times_ = times;
  return absl::OkStatus();
}

}  // namespace gpuyard::server
