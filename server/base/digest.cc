#include "server/base/digest.h"

#include <absl/strings/escaping.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <cstdlib>

#include "common/sha256.h"

namespace gpuyard::server {
namespace {

// gRPC's threads outlive main. OpenSSL's own tidying at exit would pull its state from under one
// that is hashing, and lose the state of one that is ending. Only the first call can turn it off.
[[maybe_unused]] const int kOpenSslStaysAtExit =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

}  // namespace

std::string Digest(std::string_view bytes) { return Sha256(bytes); }

bool SameDigest(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  // It fails only on kernels older than the C library supports, and nothing weaker would do.
  if (getentropy(random.data(), bytes) != 0) std::abort();
  return absl::BytesToHexString(random);
}

}  // namespace gpuyard::server
