#include "common/replace_file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "common/status_macros.h"
#include "common/unique_fd.h"

namespace gpuyard {
namespace {

namespace fs = std::filesystem;

constexpr char kAclAttribute[] = "system.posix_acl_access";
constexpr int kMaxLinks = 40;
constexpr uid_t kSameOwner = -1;
constexpr gid_t kSameGroup = -1;

absl::Status CannotWrite(int error = errno) {
  return absl::ErrnoToStatus(error, "cannot write it");
}

fs::path FolderOf(const fs::path& path) { return path.parent_path() / "."; }

absl::Status WritePieces(int file, FilePieces pieces) {
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t count = write(file, rest.data(), rest.size());
      if (count < 0 && errno != EINTR) return CannotWrite();
      if (count > 0) rest.remove_prefix(count);
    }
  }
  // A network file system may report a full disk only when a descriptor is closed.
  const int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
  return copy >= 0 && close(copy) == 0 ? absl::OkStatus() : CannotWrite();
}

// Pipes, devices and some file systems' folders have nothing to sync, and say so with EINVAL.
absl::Status SyncDescriptor(int file) {
  return fsync(file) == 0 || errno == EINVAL ? absl::OkStatus() : CannotWrite();
}

// Any of the folders above the file may be new, so each on its file system is synced.
absl::Status SyncFolders(const fs::path& path, int file) {
  struct stat own{};
  if (fstat(file, &own) != 0) return CannotWrite();
  if (!S_ISREG(own.st_mode)) return absl::OkStatus();
  std::error_code error;
  fs::path folder = fs::canonical(path, error);
  if (error) return CannotWrite(error.value());
  while (folder.has_relative_path()) {
    folder = folder.parent_path();
    struct stat facts{};
    if (stat(folder.c_str(), &facts) == 0 && facts.st_dev != own.st_dev) break;
    // This process cannot have added to a folder that it may not write to.
    if (access(folder.c_str(), W_OK) != 0) continue;
    const UniqueFd opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!opened.valid()) return syncfs(file) == 0 ? absl::OkStatus() : CannotWrite();
    RETURN_IF_ERROR(SyncDescriptor(opened.get()));
  }
  return absl::OkStatus();
}

// Where a path leads.
struct WriteTarget {
  fs::path path;
  std::optional<struct stat> old;  // Empty if nothing is there.
  bool in_place = false;
};

absl::StatusOr<WriteTarget> FollowLinks(const fs::path& path) {
  WriteTarget target{path, {}};
  std::optional<uid_t> stranger;  // The owner of a link that is neither the caller's nor root's.
  const auto planted = [] {
    return absl::PermissionDeniedError(
        "cannot write it: it is another user's symbolic link to a file that is not theirs");
  };
  for (int links = 0; links <= kMaxLinks; ++links) {
    struct stat facts{};
    if (lstat(target.path.c_str(), &facts) != 0) {
      if (errno != ENOENT) return CannotWrite();
      if (stranger) return planted();
      return target;
    }
    // Whoever can write to a folder must not be able to aim our writes at other people's files.
    if (stranger.value_or(facts.st_uid) != facts.st_uid) return planted();
    if (!S_ISLNK(facts.st_mode)) {
      target.old = facts;
      target.in_place = !S_ISREG(facts.st_mode);
      return target;
    }
    // Such a link, which /dev/stdout leads to, stands for an open file and not for a name.
    if (struct statfs system{};
        statfs(FolderOf(target.path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
      target.in_place = true;
      return target;
    }
    if (facts.st_uid != geteuid() && facts.st_uid != 0) stranger = facts.st_uid;
    std::error_code error;
    target.path = target.path.parent_path() / fs::read_symlink(target.path, error);
    if (error) return CannotWrite(error.value());
  }
  return CannotWrite(ELOOP);
}

// Gives `file` the access rights of the file at `path`. Until now only its owner has had any, so a
// step that fails leaves it less open than the old one.
void CopyAccess(const fs::path& path, const struct stat& old, int file) {
  const bool same_group =
      fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, kSameOwner, old.st_gid) == 0;
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(path.c_str(), kAclAttribute, acl.data(), acl.size());
  const auto has_no_acl = [] { return errno == ENODATA || errno == ENOTSUP; };
  if (size >= 0) {
    // An ACL sets the mode too.
    if (same_group) fsetxattr(file, kAclAttribute, acl.data(), size, 0);
    return;
  }
  // The new file may have inherited an ACL from its folder.
  if (!has_no_acl() || (fremovexattr(file, kAclAttribute) != 0 && !has_no_acl())) return;
  // With another group, people move between "group" and "others", so each gets what both had.
  const mode_t shared = old.st_mode & (old.st_mode >> 3) & S_IRWXO;
  fchmod(file,
         same_group ? old.st_mode & ACCESSPERMS : (old.st_mode & S_IRWXU) | (shared << 3) | shared);
}

void SetNewAccess(const FileOptions& options, int file) {
  const bool as_asked =
      (!options.owner && !options.group) ||
      fchown(file, options.owner.value_or(kSameOwner), options.group.value_or(kSameGroup)) == 0 ||
      fchown(file, kSameOwner, options.group.value_or(kSameGroup)) == 0;
  if (options.mode && as_asked) fchmod(file, *options.mode);
}

// `publish` gives the finished draft its name, and returns false with errno set if it cannot.
absl::Status WriteByDraft(const WriteTarget& target, FilePieces pieces, const FileOptions& options,
                          absl::FunctionRef<bool(const char* draft)> publish) {
  const fs::path draft =
      FolderOf(target.path) / absl::StrCat(".gpuyard-", absl::Hex(std::random_device()()), ".tmp");
  const std::optional<mode_t> final_mode = target.old ? target.old->st_mode : options.mode;
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                           final_mode ? *final_mode & S_IRWXU : DEFFILEMODE));
  if (!file.valid()) return CannotWrite();
  {
    const absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };
    RETURN_IF_ERROR(WritePieces(file.get(), pieces));
    if (target.old) {
      CopyAccess(target.path, *target.old, file.get());
    } else {
      SetNewAccess(options, file.get());
    }
    if (options.sync) RETURN_IF_ERROR(SyncDescriptor(file.get()));
    if (!publish(draft.c_str())) return CannotWrite();
  }
  return options.sync ? SyncFolders(target.path, file.get()) : absl::OkStatus();
}

}  // namespace

absl::Status ReplaceFile(const fs::path& path, FilePieces pieces, const FileOptions& options) {
  ASSIGN_OR_RETURN(const WriteTarget target, FollowLinks(path));
  if (target.in_place) return OverwriteFile(target.path, pieces, options.sync);
  return WriteByDraft(target, pieces, options, [&](const char* draft) {
    return std::rename(draft, target.path.c_str()) == 0;
  });
}

absl::Status CreateFile(const fs::path& path, FilePieces pieces, const FileOptions& options) {
  return WriteByDraft({path, {}}, pieces, options, [&](const char* draft) {
    if (link(draft, path.c_str()) == 0) return true;
    // Linux reports EEXIST first, so these mean a free name on a file system with no hard links.
    return (errno == EPERM || errno == ENOTSUP) && std::rename(draft, path.c_str()) == 0;
  });
}

absl::Status OverwriteFile(const fs::path& path, FilePieces pieces, bool sync) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
  if (!file.valid()) return CannotWrite();
  RETURN_IF_ERROR(WritePieces(file.get(), pieces));
  if (!sync) return absl::OkStatus();
  RETURN_IF_ERROR(SyncDescriptor(file.get()));
  return SyncFolders(path, file.get());
}

}  // namespace gpuyard
