#include "server/leases/limits_file.h"

#include <absl/strings/str_cat.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include "common/input_file.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxLimitsFileBytes = 1 << 20;
constexpr std::chrono::minutes kUnixGroupsStayFresh{1};

void AddUnixMembers(Limits& limits) {
  std::vector<char> buffer(1 << 20);
  std::multimap<gid_t, GroupLimits*> by_id;
  for (auto& [name, limited] : limits.groups) {
    group entry{};
    group* found = nullptr;
    getgrnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
    if (found == nullptr) continue;
    by_id.emplace(found->gr_gid, &limited);
    for (char** member = found->gr_mem; *member != nullptr; ++member)
      limited.members.insert(*member);
  }
  if (by_id.empty()) return;
  // A group's own entry leaves out the accounts whose primary group it is.
  setpwent();
  passwd entry{};
  for (passwd* found = nullptr; getpwent_r(&entry, buffer.data(), buffer.size(), &found) == 0;) {
    const auto [first, last] = by_id.equal_range(found->pw_gid);
    for (auto it = first; it != last; ++it) it->second->members.insert(found->pw_name);
  }
  endpwent();
}

absl::StatusOr<Limits> ReadLimitsFrom(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_type type = std::filesystem::status(path, error).type();
  if (type == std::filesystem::file_type::not_found) return Limits();
  if (!error && type != std::filesystem::file_type::regular) {
    return absl::InvalidArgumentError("it is not a plain file");
  }
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  std::string text(kMaxLimitsFileBytes + 1, '\0');
  ASSIGN_OR_RETURN(const size_t bytes, file.Read(std::as_writable_bytes(std::span(text))));
  if (bytes > kMaxLimitsFileBytes) return absl::InvalidArgumentError("it is larger than 1 MiB");
  text.resize(bytes);
  ASSIGN_OR_RETURN(Limits limits, ParseLimits(text));
  AddUnixMembers(limits);
  return limits;
}

}  // namespace

absl::StatusOr<Limits> LimitsFile::Read() {
  read_version_ = seen_version_ = Version();
  read_at_ = Clock::now();
  absl::StatusOr<Limits> limits = ReadLimitsFrom(path_);
  if (!limits.ok()) return WithContext(limits.status(), path_.string());
  return limits;
}

std::optional<absl::StatusOr<Limits>> LimitsFile::Poll() {
  // An editor may leave the file empty or missing for a moment, which must not lift the limits.
  std::string version = Version();
  if (version != seen_version_) {
    seen_version_ = std::move(version);
    return std::nullopt;
  }
  if (version == read_version_ && Clock::now() - read_at_ < kUnixGroupsStayFresh)
    return std::nullopt;
  absl::StatusOr<Limits> limits = Read();
  if (Version() != version) return std::nullopt;
  return limits;
}

std::string LimitsFile::Version() const {
  struct stat facts{};
  if (stat(path_.c_str(), &facts) != 0) return absl::StrCat(errno);
  return absl::StrCat(facts.st_ino, " ", facts.st_size, " ", facts.st_ctim.tv_sec, ".",
                      facts.st_ctim.tv_nsec);
}

}  // namespace gpuyard::server
