#include "server/api/listen_address.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

#include "common/status_macros.h"
#include "common/unix_socket.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

absl::Status InUse() {
  return absl::AlreadyExistsError(
      "the address is in use, perhaps by another gpuyard-server; stop that, or choose another");
}

absl::Status CheckUnixPath(const std::string& path) {
  if (ConnectUnix(path).ok()) return InUse();
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_socket(status)) {
    return absl::AlreadyExistsError("a file that is not a socket is in the way");
  }
  // A socket that a dead server left, and then our own trial.
  std::filesystem::remove(path, ignored);
  RETURN_IF_ERROR(ListenUnix(path).status());
  std::filesystem::remove(path, ignored);
  return absl::OkStatus();
}

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 ==
         IN_LOOPBACKNET;
}

// Gives whether all the host's addresses are loopback ones.
absl::StatusOr<bool> CheckPort(const ListenAddress& address) {
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), address.port_or_path.c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(gai_strerror(error));
  }
  const absl::Cleanup free_list = [&] { freeaddrinfo(found); };
  bool is_local = true;
  bool bound = false;
  int failure = 0;
  for (const addrinfo* it = found; it != nullptr; it = it->ai_next) {
    is_local = is_local && IsLoopback(it->ai_addr);
    const UniqueFd trial(socket(it->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(trial.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(trial.get(), it->ai_addr, it->ai_addrlen) == 0) {
      bound = true;
    } else if (failure = errno; failure == EADDRINUSE) {
      return InUse();
    }
  }
  if (!bound) return absl::ErrnoToStatus(failure, "bind");
  return is_local;
}

absl::StatusOr<ListenAddress> CheckFree(const std::string& text) {
  ASSIGN_OR_RETURN(ListenAddress address, ParseListenAddress(text));
  if (address.host.empty()) {
    RETURN_IF_ERROR(CheckUnixPath(address.port_or_path));
    address.is_local = true;
  } else {
    ASSIGN_OR_RETURN(address.is_local, CheckPort(address));
  }
  return address;
}

}  // namespace

absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text) {
  if (absl::ConsumePrefix(&text, "unix:") && !text.empty()) {
    absl::ConsumePrefix(&text, "//");
    return ListenAddress{.port_or_path = std::string(text)};
  }
  const bool tls = std::ranges::count(text, ':') > 1 && absl::ConsumePrefix(&text, "tls:");
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) {
    return absl::InvalidArgumentError("write it as host:port or unix:PATH");
  }
  return ListenAddress{
      .host = std::string(text.substr(0, colon)), .port_or_path = absl::StrCat(port), .tls = tls};
}

std::string ListenAddress::Text(int bound_port) const {
  if (host.empty()) return absl::StrCat("unix:", port_or_path);
  return absl::StrCat(host, ":", port_or_path == "0" ? absl::StrCat(bound_port) : port_or_path);
}

absl::StatusOr<ListenAddress> CheckListenAddress(const std::string& text) {
  absl::StatusOr<ListenAddress> address = CheckFree(text);
  if (address.ok()) return address;
  return WithContext(address.status(), absl::StrCat("cannot listen on ", text));
}

}  // namespace gpuyard::server
