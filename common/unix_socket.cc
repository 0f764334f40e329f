#include "common/unix_socket.h"

#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>

namespace gpuyard {
namespace {

struct ControlBuffer {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

// `attach` is connect() or bind().
absl::StatusOr<UniqueFd> OpenSocket(std::string_view name, int flags,
                                    int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() + (name.starts_with('\0') ? 0 : 1) > sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(absl::StrCat("a Unix socket's path may have at most ",
                                                   sizeof(address.sun_path) - 1, " bytes"));
  }
  name.copy(address.sun_path, name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!fd.valid() || attach(fd.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) {
    if (errno == EAGAIN) return absl::AbortedError("the Unix socket's queue is full");
    return absl::ErrnoToStatus(errno, "Unix socket");
  }
  return fd;
}

}  // namespace

std::string LocalSocketName(std::string_view instance_id) {
  return absl::StrCat(std::string(1, '\0'), "gpuyard/", instance_id);
}

absl::StatusOr<UniqueFd> ConnectUnix(std::string_view name, int flags) {
  return OpenSocket(name, flags, connect);
}

absl::StatusOr<UniqueFd> ListenUnix(std::string_view name) {
  absl::StatusOr<UniqueFd> fd = OpenSocket(name, SOCK_NONBLOCK, bind);
  if (fd.ok() && listen(fd->get(), SOMAXCONN) != 0) return absl::ErrnoToStatus(errno, "listen");
  return fd;
}

ssize_t SendWithFd(int socket, std::string_view data, int fd, int flags) {
  iovec part{const_cast<char*>(data.data()), data.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  ControlBuffer control;
  if (fd >= 0) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = control.bytes.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(header), &fd, sizeof(int));
  }
  while (true) {
    const ssize_t sent = sendmsg(socket, &message, flags | MSG_NOSIGNAL);
    if (sent >= 0 || errno != EINTR) return sent;
  }
}

ssize_t ReceiveWithFd(int socket, std::span<char> buffer, UniqueFd* fd, int flags) {
  iovec part{buffer.data(), buffer.size()};
  ControlBuffer control;
  // With room for exactly one descriptor, the kernel closes any more that a peer sends.
  msghdr message{.msg_iov = &part,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
  ssize_t received = -1;
  do {
    received = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
  } while (received < 0 && errno == EINTR);
  const cmsghdr* header = received > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    int passed = -1;
    std::memcpy(&passed, CMSG_DATA(header), sizeof(int));
    *fd = UniqueFd(passed);
  }
  return received;
}

}  // namespace gpuyard
