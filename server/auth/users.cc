#include "server/auth/users.h"

#include <absl/strings/str_cat.h>

#include <fstream>
#include <sstream>

#include "server/base/digest.h"
#include "server/base/log.h"

namespace gpuyard::server {

absl::Status Users::Reload() {
  const std::lock_guard reading(reading_);
  struct stat facts{};
  const bool exists = stat(file_.c_str(), &facts) == 0;
  const int error = exists || errno == ENOENT || errno == ENOTDIR ? 0 : errno;
  std::string version = absl::StrCat(error, " ", facts.st_ino, " ", facts.st_size, " ",
                                     facts.st_ctim.tv_sec, ".", facts.st_ctim.tv_nsec);
  if (version_ == version) return absl::OkStatus();

  absl::Status status;
  std::ostringstream text;
  if (std::ifstream stream(file_); stream) {
    text << stream.rdbuf();
  } else if (exists || error != 0) {
    status = absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", file_.string()));
    // Out of descriptors, perhaps, which is no reason to shut everyone out.
    if (absl::IsResourceExhausted(status)) return status;
  }
  UsersFile parsed = ParseUsersFile(text.str());
  if (!parsed.mistakes.empty()) {
    status = absl::InvalidArgumentError(absl::StrCat(file_.string(), ", ", parsed.mistakes[0]));
  }
  if (version_.has_value()) {
    // A warning, like every admin action.
    LogWarning("users changed",
               {{"entries", int64_t{std::ssize(parsed.entries)}}, {"error", status.message()}});
  }
  version_ = std::move(version);
  const std::lock_guard lock(mutex_);
  entries_ = std::move(parsed.entries);
  return status;
}

template <typename Matches>
std::optional<UserEntry> Users::Find(const Matches& matches) {
  for (const bool fresh : {false, true}) {
    if (fresh) Reload().IgnoreError();
    const std::lock_guard lock(mutex_);
    const UserEntry* found = nullptr;
    for (const UserEntry& entry : entries_) found = matches(entry) ? &entry : found;
    if (found != nullptr) return *found;
  }
  return std::nullopt;
}

std::optional<UserEntry> Users::WithToken(std::string_view token) {
  const std::string digest = Digest(token);
  return Find([&](const UserEntry& entry) { return SameDigest(entry.token_digest, digest); });
}

std::optional<UserEntry> Users::WithCertificate(std::string_view common_name) {
  return Find([&](const UserEntry& entry) {
    return entry.token_digest.empty() && entry.user == common_name;
  });
}

}  // namespace gpuyard::server
