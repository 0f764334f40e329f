#include "common/users_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

constexpr std::array<std::string_view, 4> kRoleNames = {"none", "viewer", "user", "admin"};
constexpr size_t kMaxUserBytes = 64;
constexpr size_t kDigestDigits = 64;

absl::StatusOr<UserEntry> ParseUserEntry(const std::vector<std::string_view>& words) {
  if (words.size() != 3) return absl::InvalidArgumentError("write a name, a role and a proof");
  RETURN_IF_ERROR(CheckUserName(words[0]));
  UserEntry entry{std::string(words[0])};
  ASSIGN_OR_RETURN(entry.role, ParseRole(words[1]));
  std::string_view proof = words[2];
  if (proof == "certificate") return entry;
  if (!absl::ConsumePrefix(&proof, "sha256:") || proof.size() != kDigestDigits ||
      !std::ranges::all_of(proof, absl::ascii_isxdigit)) {
    return absl::InvalidArgumentError(
        "the proof is `certificate`, or `sha256:` and the 64 digits of a token's digest");
  }
  entry.token_digest = absl::AsciiStrToLower(proof);
  return entry;
}

}  // namespace

std::string_view RoleName(Role role) { return kRoleNames[static_cast<size_t>(role)]; }

absl::StatusOr<Role> ParseRole(std::string_view name) {
  const auto* found = std::ranges::find(kRoleNames, name);
  if (found != kRoleNames.end()) return static_cast<Role>(found - kRoleNames.begin());
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat(Quote(name), " is not a role; use none, viewer, user or admin"));
}

std::string UserEntry::Line() const {
  return absl::StrCat(user, " ", RoleName(role), " ",
                      token_digest.empty() ? "certificate" : "sha256:", token_digest, "\n");
}

absl::Status CheckUserName(std::string_view user) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-@", c); };
  if (!user.empty() && user.size() <= kMaxUserBytes && user != kAnonymous && user[0] != '.' &&
      user[0] != '-' && std::ranges::all_of(user, fits)) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat(Quote(user), " cannot be a user; use up to ", kMaxUserBytes,
                   " letters, digits and ._-@, with no . or - first, and not \"anonymous\""));
}

UsersFile ParseUsersFile(std::string_view text) {
  UsersFile file;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty()) continue;
    absl::StatusOr<UserEntry> entry = ParseUserEntry(words);
    if (entry.ok()) {
      file.entries.push_back(*std::move(entry));
    } else {
      file.mistakes.push_back(absl::StrCat("line ", number, ": ", entry.status().message()));
    }
  }
  return file;
}

}  // namespace gpuyard
