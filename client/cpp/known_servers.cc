#include "client/cpp/known_servers.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <map>
#include <mutex>

#include "client/cpp/client_state.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

// Machines that share a home folder have different servers.
std::filesystem::path KnownServerFile(const std::string& key) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return ClientStatePath(std::filesystem::path("servers") / host.data() / key);
}

// For a user whose state folder cannot be written.
std::string FirstSeenByProcess(const ServerAccount& found) {
  // They are never destroyed, since a pool's background threads may outlive main.
  static auto& mutex = *new std::mutex;
  static auto& seen = *new std::map<std::string, std::string>;
  const std::lock_guard lock(mutex);
  return seen.emplace(found.key, found.uids).first->second;
}

std::string OneAccountText(std::string_view text) {
  uid_t uid = 0;
  if (!absl::SimpleAtoi(text, &uid)) return "an unknown account";
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? absl::StrCat("uid ", uid)
                          : absl::StrCat(found->pw_name, " (uid ", uid, ")");
}

}  // namespace

absl::Status CheckKnownServer(const ServerAccount& found) {
  const std::filesystem::path file = KnownServerFile(found.key);
  const absl::StatusOr<std::string> stored = ReadOrCreateState(file, found.uids);
  const std::string expected = stored.ok() ? *stored : FirstSeenByProcess(found);
  if (expected == found.uids) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "SERVER_CHANGED",
      absl::StrCat(found.address, " is now served by ", AccountText(found.uids),
                   ", but was served by ", AccountText(expected),
                   ". Another user may have taken the server's place, so nothing was sent to it. "
                   "If the change is expected, ",
                   stored.ok() ? absl::StrCat("run `gpuyard trust ", found.address, "`, or delete ",
                                              file.string())
                               : "start this program again"),
      {{"address", found.address}, {"expected", Abbreviate(expected, 200)}, {"found", found.uids}});
}

absl::Status AcceptServer(const ServerAccount& found) {
  const std::filesystem::path file = KnownServerFile(found.key);
  return WithContext(ReplaceState(file, found.uids),
                     file.empty() ? "the state folder" : file.string());
}

std::string AccountText(std::string_view uids) {
  return absl::StrJoin(absl::StrSplit(uids, ','), " and ",
                       [](std::string* out, std::string_view uid) { *out += OneAccountText(uid); });
}

}  // namespace gpuyard::internal
