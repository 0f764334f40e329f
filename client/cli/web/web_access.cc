#include "client/cli/web/web_access.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/cli/text_files.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr size_t kLeastTokenLength = 32;

// Empty unless the host is a numeric address.
std::optional<bool> IsLoopbackAddress(const std::string& host) {
  if (in_addr address{}; inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  if (in6_addr address{}; inet_pton(AF_INET6, host.c_str(), &address) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&address) != 0;
  }
  return std::nullopt;
}

// Empty unless there is exactly one.
std::string_view OnlyField(const HttpFields& fields, const char* name) {
  return fields.count(name) == 1 ? fields.find(name)->second : std::string_view();
}

absl::StatusOr<std::string> NewWebToken() {
  std::array<unsigned char, 24> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    return absl::InternalError("the system gives no random bytes");
  }
  return absl::BytesToHexString(std::string(bytes.begin(), bytes.end()));
}

}  // namespace

absl::StatusOr<HostAndPort> ParseHostAndPort(std::string_view text) {
  absl::Status malformed = InvalidArgument(
      "INVALID_REQUEST", absl::StrCat(Quote(text), " is not HOST:PORT, such as 127.0.0.1:7463"));
  HostAndPort result;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']')) {
    const std::string_view digits = text.substr(colon + 1);
    int port = 0;
    if (!std::ranges::all_of(digits, absl::ascii_isdigit) || !absl::SimpleAtoi(digits, &port) ||
        port > UINT16_MAX) {
      return malformed;
    }
    result.port = port;
    text = text.substr(0, colon);
  }
  const bool in_brackets = text.starts_with('[') && text.ends_with(']');
  if (in_brackets) text = text.substr(1, text.size() - 2);
  const auto is_allowed = [in_brackets](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(in_brackets ? ":." : "._-", c);
  };
  if (text.empty() || !std::ranges::all_of(text, is_allowed)) return malformed;
  result.host = absl::AsciiStrToLower(text);
  return result;
}

absl::StatusOr<bool> IsLoopbackHost(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    return InvalidArgument("INVALID_REQUEST",
                           absl::StrCat("cannot listen on ", Quote(host), " (", gai_strerror(error),
                                        "); give --listen another address"));
  }
  const absl::Cleanup release = [first] { freeaddrinfo(first); };
  for (const addrinfo* it = first; it != nullptr; it = it->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(it->ai_addr, it->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    if (!IsLoopbackAddress(text.data()).value_or(false)) return false;
  }
  return true;
}

std::vector<std::string> OwnHostNames() {
  std::array<char, NI_MAXHOST> name{};
  gethostname(name.data(), name.size() - 1);
  std::vector<std::string> names = {absl::AsciiStrToLower(name.data())};
  const addrinfo hints{.ai_flags = AI_CANONNAME};
  if (addrinfo* found = nullptr; getaddrinfo(name.data(), nullptr, &hints, &found) == 0) {
    std::string full = absl::AsciiStrToLower(found->ai_canonname);
    if (full != names[0]) names.push_back(std::move(full));
    freeaddrinfo(found);
  }
  return names;
}

absl::StatusOr<std::string> WebToken(const std::string& file) {
  if (file.empty()) return NewWebToken();
  if (access(file.c_str(), F_OK) != 0) {
    ASSIGN_OR_RETURN(std::string token, NewWebToken());
    RETURN_IF_ERROR(CreatePrivateFile(file, token + "\n"));
    return token;
  }
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  const std::string_view token = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\uFEFF"));
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  if (token.size() >= kLeastTokenLength && std::ranges::all_of(token, is_allowed)) {
    return std::string(token);
  }
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat(file, " must hold one token of at least ", kLeastTokenLength,
                   " letters, digits, - or _, in UTF-8; delete the file to have a new one made"));
}

absl::Status WebAccess::CheckHostAndOrigin(const HttpRequest& request) const {
  // Any port will do, since a port forward may change it.
  const std::string_view authority = OnlyField(request.headers, "host");
  const std::string host = ParseHostAndPort(authority).value_or(HostAndPort()).host;
  const std::optional<bool> is_loopback = IsLoopbackAddress(host);
  const bool is_own_address = is_loopback.has_value() && (*is_loopback || !on_loopback);
  if (!is_own_address && host != "localhost" && std::ranges::count(host_names, host) == 0) {
    return MakeError(absl::StatusCode::kPermissionDenied, "BAD_HOST",
                     absl::StrCat("this page is not served under the name ", Quote(authority),
                                  "; if it should be, start `gpuyard web` with --allow-host NAME"));
  }
  if (!request.headers.contains("origin")) return absl::OkStatus();
  // A proxy in front may have added TLS.
  const std::string_view origin = OnlyField(request.headers, "origin");
  for (const char* scheme : {"http://", "https://"}) {
    if (absl::EqualsIgnoreCase(origin, absl::StrCat(scheme, authority))) return absl::OkStatus();
  }
  return MakeError(absl::StatusCode::kPermissionDenied, "BAD_ORIGIN",
                   absl::StrCat("a page from ", Quote(origin), " may not call this server"));
}

absl::Status WebAccess::CheckToken(const HttpRequest& request) const {
  // No cookie is used, since a browser would send it to every other port of the host too.
  std::string_view given = OnlyField(request.parameters, "token");
  const std::string_view header = OnlyField(request.headers, "authorization");
  for (const std::string_view scheme : {"bearer ", "token "}) {
    if (absl::StartsWithIgnoreCase(header, scheme)) given = header.substr(scheme.size());
  }
  if (given.size() == token.size() &&
      CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0) {
    return absl::OkStatus();
  }
  return MakeError(absl::StatusCode::kUnauthenticated, "BAD_TOKEN",
                   "this needs the token in the URL that `gpuyard web` printed; send it as "
                   "?token=TOKEN, or in the header Authorization: Bearer TOKEN");
}

}  // namespace gpuyard::cli
