// Unix stream sockets that pass file descriptors.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <span>
#include <string>
#include <string_view>

#include "common/unique_fd.h"

namespace gpuyard {

// The name of a server's local socket (docs/api.md).
std::string LocalSocketName(std::string_view instance_id);

// A name is a path, or is abstract if it starts with a zero byte.
// With SOCK_NONBLOCK in `flags`, it gives ABORTED while the listener's queue is full.
absl::StatusOr<UniqueFd> ConnectUnix(std::string_view name, int flags = 0);
// The listener does not block.
absl::StatusOr<UniqueFd> ListenUnix(std::string_view name);

// Like send() and recv(), but they retry after a signal and never raise SIGPIPE. A descriptor
// (-1 for none) travels with the first byte; `*fd` is left alone if none arrives.
ssize_t SendWithFd(int socket, std::string_view data, int fd, int flags = 0);
ssize_t ReceiveWithFd(int socket, std::span<char> buffer, UniqueFd* fd, int flags = 0);

}  // namespace gpuyard
