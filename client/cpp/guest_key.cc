#include "client/cpp/guest_key.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <array>

#include "client/cpp/client_state.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

using KeyBytes = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

std::string KeyText(const KeyBytes& bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// Empty if the system gives no random bytes.
std::string RandomSecret() {
  KeyBytes bytes{};
  return RAND_bytes(bytes.data(), bytes.size()) == 1 ? KeyText(bytes) : "";
}

std::string DeriveKey(std::string_view secret, std::string_view node_id) {
  KeyBytes key{};
  HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
       reinterpret_cast<const unsigned char*>(node_id.data()), node_id.size(), key.data(), nullptr);
  return KeyText(key);
}

}  // namespace

absl::StatusOr<GuestKey> GuestKeyFor(std::string_view node_id) {
  // It is never destroyed, since a pool's background threads may outlive main.
  static const std::string& process_secret = *new std::string(RandomSecret());
  const std::string fresh = RandomSecret();
  if (fresh.empty() || process_secret.empty()) {
    return absl::InternalError("the system gives no random bytes");
  }
  const std::filesystem::path file = ClientStatePath("key");
  const absl::StatusOr<std::string> secret = ReadOrCreateState(file, fresh);
  if (!secret.ok()) return GuestKey{"gpuyard-process-key", DeriveKey(process_secret, node_id)};
  if (secret->size() != fresh.size() ||
      secret->find_first_not_of("0123456789abcdef") != std::string::npos) {
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "BAD_CLIENT_KEY",
        absl::StrCat(file.string(),
                     " does not hold 64 lower-case hexadecimal digits; restore it, or delete it to "
                     "become a new guest, who cannot reach the old one's tensors and jobs"),
        {{"file", file.string()}});
  }
  return GuestKey{"gpuyard-client-key", DeriveKey(*secret, node_id)};
}

}  // namespace gpuyard::internal
