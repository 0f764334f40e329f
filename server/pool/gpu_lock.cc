#include "server/pool/gpu_lock.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>

namespace gpuyard::server {
namespace {

// Chosen by the folder's mode and not by our rights, so that root and other users agree.
std::string LockFolder() {
  if (const char* folder = std::getenv("GPUYARD_LOCK_DIR")) return folder;
  struct stat status{};
  return stat("/run/lock", &status) == 0 && (status.st_mode & S_IWOTH) != 0 ? "/run/lock" : "/tmp";
}

}  // namespace

absl::StatusOr<UniqueFd> LockGpu(std::string_view uuid) {
  const std::string path = absl::StrCat(LockFolder(), "/gpuyard-", uuid, ".lock");
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  // Linux refuses O_CREAT on another user's file in a shared folder, so there are two tries.
  UniqueFd file(open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0444));
  if (file.valid()) {
    fchmod(file.get(), 0444);  // Whatever the umask.
  } else if (errno == EEXIST) {
    file = UniqueFd(open(path.c_str(), kFlags));
  }
  if (file.valid() && flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno == EWOULDBLOCK) {
    return absl::AlreadyExistsError(
        absl::StrCat("owned by another gpuyard-server, which holds ", path));
  }
  return absl::FailedPreconditionError(
      absl::StrCat(absl::ErrnoToStatus(errno, absl::StrCat("cannot lock ", path)).message(),
                   "; set GPUYARD_LOCK_DIR to a folder that all servers can write"));
}

}  // namespace gpuyard::server
