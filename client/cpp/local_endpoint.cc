#include "client/cpp/local_endpoint.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <netdb.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "common/sha256.h"
#include "common/status_macros.h"

namespace gpuyard::internal {
namespace {

in6_addr MappedV4(in_addr_t address) {
  in6_addr mapped{};
  mapped.s6_addr32[2] = htonl(0xFFFF);
  mapped.s6_addr32[3] = address;
  return mapped;
}

std::vector<in6_addr> ResolveHost(std::string_view text) {
  const std::string host = absl::AsciiStrToLower(absl::StripSuffix(text, "."));
  // gRPC's resolver tries both of these, whatever /etc/hosts says.
  if (host == "localhost" || host.ends_with(".localhost")) {
    return {MappedV4(htonl(INADDR_LOOPBACK)), in6addr_loopback};
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  std::vector<in6_addr> found;
  for (const addrinfo* it = first; it != nullptr; it = it->ai_next) {
    found.push_back(it->ai_family == AF_INET
                        ? MappedV4(reinterpret_cast<sockaddr_in*>(it->ai_addr)->sin_addr.s_addr)
                        : reinterpret_cast<sockaddr_in6*>(it->ai_addr)->sin6_addr);
  }
  freeaddrinfo(first);
  return found;
}

// The loopback address that a connection to `host` arrives at, if any.
std::optional<in6_addr> AsLoopback(const in6_addr& host) {
  if (IN6_IS_ADDR_LOOPBACK(&host) || IN6_IS_ADDR_UNSPECIFIED(&host)) return in6addr_loopback;
  if (!IN6_IS_ADDR_V4MAPPED(&host)) return std::nullopt;
  if (host.s6_addr32[3] == INADDR_ANY) return MappedV4(htonl(INADDR_LOOPBACK));
  return host.s6_addr[12] == IN_LOOPBACKNET ? std::optional(host) : std::nullopt;
}

struct TcpListener {
  in6_addr host{};
  int port = 0;
  uid_t uid = 0;
};

// Reads a row of /proc/net/tcp or tcp6. Empty unless its socket is listening.
std::optional<TcpListener> ParseListener(std::string_view row) {
  constexpr std::string_view kListening = "0A";
  constexpr size_t kWordDigits = 8;
  const std::vector<std::string_view> fields = absl::StrSplit(row, ' ', absl::SkipEmpty());
  if (fields.size() < 8 || fields[3] != kListening) return std::nullopt;
  const std::pair<std::string_view, std::string_view> local = absl::StrSplit(fields[1], ':');
  TcpListener listener;
  bool read = absl::SimpleHexAtoi(local.second, &listener.port) &&
              absl::SimpleAtoi(fields[7], &listener.uid);
  // The kernel prints each 32-bit word of an address as a number in this machine's byte order.
  const size_t words = std::min<size_t>(local.first.size() / kWordDigits, 4);
  for (size_t i = 0; i < words; ++i) {
    read = read && absl::SimpleHexAtoi(local.first.substr(i * kWordDigits, kWordDigits),
                                       &listener.host.s6_addr32[i]);
  }
  if (words == 1) listener.host = MappedV4(listener.host.s6_addr32[0]);
  return read ? std::optional(listener) : std::nullopt;
}

bool CouldAccept(const in6_addr& bound, const in6_addr& host) {
  if (IN6_IS_ADDR_UNSPECIFIED(&bound) || IN6_ARE_ADDR_EQUAL(&bound, &host)) return true;
  return IN6_IS_ADDR_V4MAPPED(&bound) && bound.s6_addr32[3] == INADDR_ANY &&
         IN6_IS_ADDR_V4MAPPED(&host);
}

}  // namespace

absl::StatusOr<std::optional<LocalEndpoint>> LocalEndpoint::Of(const Address& address,
                                                               const Call& call) {
  LocalEndpoint endpoint;
  std::string_view text = address.text;
  if (absl::ConsumePrefix(&text, "unix:") && address.target.starts_with("unix:")) {
    while (text.starts_with("//")) text.remove_prefix(1);
    endpoint.path_ = text;
    return endpoint;
  }
  const size_t colon = address.text.rfind(':');
  if (!absl::SimpleAtoi(address.text.substr(colon + 1), &endpoint.port_)) return std::nullopt;
  text = std::string_view(address.text).substr(0, colon);
  const std::string name(absl::StripSuffix(absl::StripPrefix(text, "["), "]"));
  ASSIGN_OR_RETURN(const std::vector<in6_addr> hosts,
                   call.Await([name] { return ResolveHost(name); }, "the address of " + name));
  for (const in6_addr& host : hosts) {
    if (const std::optional<in6_addr> own = AsLoopback(host)) endpoint.hosts_.push_back(*own);
  }
  return endpoint.hosts_.empty() ? std::nullopt : std::optional(endpoint);
}

std::string LocalEndpoint::Key() const {
  if (path_.empty()) return absl::StrCat("tcp-", port_);
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::absolute(path_, ignored).lexically_normal();
  return absl::StrCat("unix-", Sha256(path.string()).substr(0, 16));
}

std::string LocalEndpoint::Accounts() const {
  if (!path_.empty()) {
    struct stat file{};
    return stat(path_.c_str(), &file) == 0 ? absl::StrCat(file.st_uid) : "";
  }
  std::set<uid_t> uids;
  for (const char* name : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(name);
    std::string row;
    std::getline(table, row);  // The headings.
    while (std::getline(table, row)) {
      // Listeners come first, and a busy machine has very many other rows.
      const std::optional<TcpListener> listener = ParseListener(row);
      if (!listener) break;
      const auto accepts = [&](const in6_addr& host) { return CouldAccept(listener->host, host); };
      if (listener->port == port_ && std::ranges::any_of(hosts_, accepts)) {
        uids.insert(listener->uid);
      }
    }
  }
  return absl::StrJoin(uids, ",");
}

}  // namespace gpuyard::internal
