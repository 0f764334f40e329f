#include "server/base/quick_hash.h"

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <cstdlib>

namespace gpuyard::server {
namespace {

std::string HashText(XXH128_hash_t hash) {
  return absl::StrCat(absl::Hex(hash.high64, absl::kZeroPad16),
                      absl::Hex(hash.low64, absl::kZeroPad16));
}

}  // namespace

std::string QuickHash(std::string_view bytes) {
  return HashText(XXH3_128bits(bytes.data(), bytes.size()));
}

QuickHasher::QuickHasher()
    : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  // It fails only if the state could not be allocated.
  if (XXH3_128bits_reset(state_.get()) != XXH_OK) std::abort();
}

void QuickHasher::Append(std::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
}

std::string QuickHasher::Hash() const { return HashText(XXH3_128bits_digest(state_.get())); }

}  // namespace gpuyard::server
