#include "server/pool/gpu_lock.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <filesystem>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// An abstract socket's name needs no folder, so it is the same for all users and mount namespaces.
absl::StatusOr<UniqueFd> LockSocketName(std::string_view uuid) {
  const std::string name = absl::StrCat("gpuyard-lock/", uuid);
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
  UniqueFd lock(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (lock.valid() && bind(lock.get(), reinterpret_cast<sockaddr*>(&address), length) == 0) {
    return lock;
  }
  if (errno == EADDRINUSE) {
    return absl::AlreadyExistsError(
        absl::StrCat("owned by another gpuyard-server, which holds the socket @", name));
  }
  return absl::FailedPreconditionError(
      absl::ErrnoToStatus(errno, absl::StrCat("cannot bind the socket @", name)).message());
}

absl::StatusOr<UniqueFd> LockFile(std::string_view folder, std::string_view uuid) {
  const std::string path = absl::StrCat(folder, "/gpuyard-", uuid, ".lock");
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

}  // namespace

absl::StatusOr<std::vector<UniqueFd>> LockGpu(std::string_view uuid) {
  std::vector<UniqueFd> locks;
  if (const char* folder = std::getenv("GPUYARD_LOCK_DIR"); folder != nullptr && *folder != '\0') {
    ASSIGN_OR_RETURN(locks.emplace_back(), LockFile(folder, uuid));
    return locks;
  }
  ASSIGN_OR_RETURN(locks.emplace_back(), LockSocketName(uuid));
  // A server in another network namespace has other socket names, but may share one of these.
  for (const char* folder : {"/run/lock", "/tmp"}) {
    // A container may mount one folder at both, and the second lock would then meet the first.
    std::error_code absent;
    if (locks.size() > 1 && std::filesystem::equivalent("/run/lock", folder, absent)) break;
    absl::StatusOr<UniqueFd> lock = LockFile(folder, uuid);
    if (absl::IsAlreadyExists(lock.status())) return lock.status();
    if (lock.ok()) locks.push_back(*std::move(lock));
  }
  return locks;
}

}  // namespace gpuyard::server
