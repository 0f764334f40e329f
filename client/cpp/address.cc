#include "client/cpp/address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr std::string_view kDefaultAddress = "127.0.0.1:7460";

bool IsInterfaceAddress(int family, const void* address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return false;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr);
    if (family == AF_INET ? std::memcmp(&v4->sin_addr, address, sizeof(in_addr)) == 0
                          : std::memcmp(&v6->sin6_addr, address, sizeof(in6_addr)) == 0) {
      return true;
    }
  }
  return false;
}

bool IsLocalHost(std::string_view host_text) {
  absl::ConsumeSuffix(&host_text, ".");
  const std::string host = absl::AsciiStrToLower(host_text);
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) {
    if (!IN6_IS_ADDR_V4MAPPED(&v6)) {
      return IN6_IS_ADDR_LOOPBACK(&v6) || IN6_IS_ADDR_UNSPECIFIED(&v6) ||
             IsInterfaceAddress(AF_INET6, &v6);
    }
    std::memcpy(&v4, &v6.s6_addr[12], sizeof(v4));
  } else if (inet_pton(AF_INET, host.c_str(), &v4) != 1) {
    std::array<char, 256> own_name{};
    gethostname(own_name.data(), own_name.size() - 1);
    return host == "localhost" || host.ends_with(".localhost") ||
           absl::EqualsIgnoreCase(host, own_name.data());
  }
  return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET || v4.s_addr == 0 ||
         IsInterfaceAddress(AF_INET, &v4);
}

// gRPC reads its target as a URI, in which '?', '#' and '%' mean something.
std::string EscapeForUri(std::string_view text) {
  std::string escaped;
  for (const unsigned char byte : text) {
    if (absl::ascii_isalnum(byte) || absl::StrContains("/.-_:[]", static_cast<char>(byte))) {
      escaped += static_cast<char>(byte);
    } else {
      absl::StrAppend(&escaped, "%", absl::Hex(byte, absl::kZeroPad2));
    }
  }
  return escaped;
}

}  // namespace

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  std::string_view origin = "the address";
  if (text.empty()) {
    const char* variable = std::getenv("GPUYARD_ADDRESS");
    text = variable != nullptr && *variable != '\0' ? variable : kDefaultAddress;
    origin = "GPUYARD_ADDRESS";
  }
  const auto refuse = [&](std::string_view cause) {
    return InvalidArgument("INVALID_ADDRESS", absl::StrCat(origin, " ", Quote(text), " ", cause),
                           {{"address", std::string(text)}});
  };

  if (std::string_view path = text; absl::ConsumePrefix(&path, "unix:") && !path.empty()) {
    while (path.starts_with("//")) path.remove_prefix(1);
    if (path.size() >= sizeof(sockaddr_un::sun_path)) {
      return refuse(absl::StrCat("is too long: a socket's path may have at most ",
                                 sizeof(sockaddr_un::sun_path) - 1, " bytes"));
    }
    return Address{std::string(text), absl::StrCat("unix:", EscapeForUri(path)), true};
  }

  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view port_text = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  const bool bracketed = absl::ConsumePrefix(&host, "[") && absl::ConsumeSuffix(&host, "]");
  const auto fits_host = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(bracketed ? ".-_:%" : ".-_", c);
  };
  int port = 0;
  if (host.empty() || !std::ranges::all_of(host, fits_host) ||
      !std::ranges::all_of(port_text, absl::ascii_isdigit) || !absl::SimpleAtoi(port_text, &port) ||
      port < 1 || port > 65535) {
    return refuse(absl::StrCat("is not host:port or unix:PATH; write it like ", kDefaultAddress));
  }
  return Address{std::string(text), absl::StrCat("dns:///", EscapeForUri(text)), IsLocalHost(host)};
}

}  // namespace gpuyard::internal
