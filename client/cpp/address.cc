#include "client/cpp/address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "common/input_file.h"
#include "common/status_macros.h"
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

// `origin` is such as "the address".
absl::StatusOr<Address> ParseOne(std::string_view text, std::string_view origin) {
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
    return refuse(
        absl::StrCat("is not host:port, unix:PATH or FILE.json; write it like ", kDefaultAddress));
  }
  return Address{std::string(text), absl::StrCat("dns:///", EscapeForUri(text)), IsLocalHost(host)};
}

bool IsConnectionFile(std::string_view text) {
  return text.ends_with(".json") && !text.starts_with("unix:");
}

// A socket's path cannot have a comma, since gRPC would split it there.
std::vector<std::string> SplitList(std::string_view text) { return absl::StrSplit(text, ','); }

bool ConsumeDns(std::string_view& text) {
  return std::ranges::count(text, ':') == 2 && absl::ConsumePrefix(&text, "dns:");
}

// Sorted, so that all clients number the nodes alike. IPv6 counts only where there is no IPv4,
// since a node may have both.
absl::StatusOr<std::set<std::string>> LookUp(std::string_view name_and_port) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(name_and_port, ':');
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(parts.first.c_str(), nullptr, &hints, &first)) {
    return MakeError(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                     absl::StrCat("cannot look up ", parts.first, " (", gai_strerror(error),
                                  "); check the name"),
                     {{"address", absl::StrCat("dns:", name_and_port)}});
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::set<std::string> v4;
  std::set<std::string> v6;
  for (const addrinfo* it = first; it != nullptr; it = it->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(it->ai_addr, it->ai_addrlen, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    if (it->ai_family == AF_INET) v4.insert(absl::StrCat(host.data(), ":", parts.second));
    if (it->ai_family == AF_INET6) v6.insert(absl::StrCat("[", host.data(), "]:", parts.second));
  }
  return v4.empty() ? v6 : v4;
}

struct ConnectionFile {
  std::vector<std::string> addresses;
  std::shared_ptr<const Credentials> tls;
};

// Its errors quote nothing from the file, which holds secrets.
absl::StatusOr<ConnectionFile> ReadConnectionFile(const std::string& path) {
  constexpr size_t kMaxBytes = 1 << 20;
  const auto refuse = [&](std::string_view cause) {
    return InvalidArgument("INVALID_ADDRESS",
                           absl::StrCat("cannot use the connection file ", Quote(path), ": ", cause,
                                        "; `gpuyard access add` writes one"),
                           {{"address", path}});
  };
  std::string text(kMaxBytes + 1, '\0');
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  const absl::StatusOr<size_t> size =
      file.ok() ? file->Read(std::as_writable_bytes(std::span(text))) : file.status();
  if (!size.ok()) return refuse(size.status().message());
  if (*size > kMaxBytes) return refuse("it is over 1 MiB");
  text.resize(*size);

  google::protobuf::Struct json;
  const std::string_view body = absl::StripPrefix(text, "\xEF\xBB\xBF");
  if (!google::protobuf::json::JsonStringToMessage(body, &json).ok()) {
    return refuse("it is not a JSON object");
  }
  auto& fields = *json.mutable_fields();
  ConnectionFile read;
  for (const google::protobuf::Value& address : fields["addresses"].list_value().values()) {
    read.addresses.push_back(address.string_value());
  }
  if (read.addresses.empty()) return refuse("it has no list of `addresses`");
  Credentials tls{.file = path};
  for (const auto& [key, value] : {std::pair{"token", &tls.token},
                                   {"server_name", &tls.server_name},
                                   {"ca", &tls.authority},
                                   {"client_certificate", &tls.certificate},
                                   {"client_key", &tls.key}}) {
    if (!fields.contains(key)) continue;
    if (!fields[key].has_string_value()) return refuse(absl::StrCat("`", key, "` is not a string"));
    *value = fields[key].string_value();
  }
  if (!std::ranges::all_of(tls.token, absl::ascii_isgraph)) {
    return refuse("`token` has a character that no token has");
  }
  if (tls.certificate.empty() != tls.key.empty()) {
    return refuse("`client_certificate` and `client_key` go together");
  }
  for (const std::string* pem : {&tls.authority, &tls.certificate, &tls.key}) {
    if (pem->empty() || absl::StrContains(*pem, "-----BEGIN ")) continue;
    return refuse("certificates and keys must be PEM text, not paths");
  }
  read.tls = std::make_shared<const Credentials>(std::move(tls));
  return read;
}

}  // namespace

// The nodes of one DNS name. Each keeps its place, and so its task, when its address changes.
class DnsNodes {
 public:
  DnsNodes(std::string_view name_and_port, std::span<const Address> nodes) : name_(name_and_port) {
    for (const Address& node : nodes) places_.push_back(Remember(node));
  }

  const Address& At(size_t place) {
    const std::lock_guard lock(mutex_);
    return *places_[place];
  }

  void Follow(size_t place, const Call& call) {
    std::unique_lock lock(mutex_);
    if (Clock::now() >= next_lookup_) {
      next_lookup_ = After(kAnswerLifetime);
      lock.unlock();
      const auto answer = call.Await([name = name_] { return LookUp(name); }, name_);
      lock.lock();
      // While the name server fails, the old address is the best guess.
      latest_ = answer.ok() && answer->ok() ? **answer : std::set<std::string>();
    }
    if (latest_.contains(places_[place]->text)) return;
    for (const std::string& text : latest_) {
      if (std::ranges::count(places_, text, &Address::text) > 0) continue;
      absl::StatusOr<Address> moved = ParseOne(text, "the address");
      if (!moved.ok()) continue;
      moved->tls = places_[place]->tls;
      places_[place] = Remember(*moved);
      return;
    }
  }

 private:
  static constexpr Seconds kAnswerLifetime{0.5};

  const Address* Remember(const Address& node) {
    return &known_.try_emplace(node.text, node).first->second;
  }

  const std::string name_;
  std::mutex mutex_;
  std::map<std::string, Address> known_;  // Earlier ones stay, since callers may refer to them.
  std::vector<const Address*> places_;
  std::set<std::string> latest_;
  Clock::time_point next_lookup_ = After(kAnswerLifetime);
};

const Address& Address::Current() const { return dns == nullptr ? *this : dns->At(place); }

void Address::LookUpAgain(const Call& call) const {
  if (dns != nullptr) dns->Follow(place, call);
}

std::string_view AddressOrDefault(std::string_view text) {
  if (!text.empty()) return text;
  const char* variable = std::getenv("GPUYARD_ADDRESS");
  return variable != nullptr && *variable != '\0' ? variable : kDefaultAddress;
}

absl::Status CheckAddressForm(std::string_view text) {
  if (IsConnectionFile(text)) return absl::OkStatus();
  for (std::string_view entry : SplitList(text)) {
    ConsumeDns(entry);
    RETURN_IF_ERROR(ParseOne(entry, "the address").status());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Address>> ResolveAddress(std::string_view text, const Call& call) {
  std::string origin = text.empty() ? "GPUYARD_ADDRESS" : "the address";
  text = AddressOrDefault(text);
  ConnectionFile file;
  if (IsConnectionFile(text)) {
    ASSIGN_OR_RETURN(file, ReadConnectionFile(std::string(text)));
    origin = absl::StrCat("in ", Quote(text), ", the address");
  } else {
    file.addresses = SplitList(text);
  }
  std::vector<Address> nodes;
  for (std::string_view entry : file.addresses) {
    std::set<std::string> found = {std::string(entry)};
    std::shared_ptr<const Credentials> tls = file.tls;
    const bool is_dns = ConsumeDns(entry);
    if (is_dns) {
      RETURN_IF_ERROR(ParseOne(entry, origin).status());
      const auto look_up = [name = std::string(entry)] { return LookUp(name); };
      ASSIGN_OR_RETURN(const auto hosts,
                       call.Await(look_up, absl::StrCat("the address of ", entry)));
      ASSIGN_OR_RETURN(found, hosts);
      if (tls != nullptr && tls->server_name.empty()) {
        Credentials named = *tls;
        named.server_name = entry.substr(0, entry.find(':'));
        tls = std::make_shared<const Credentials>(std::move(named));
      }
    }
    for (const std::string& one : found) {
      ASSIGN_OR_RETURN(nodes.emplace_back(), ParseOne(one, origin));
      nodes.back().tls = tls;
    }
    if (!is_dns) continue;
    const std::span<Address> named = std::span(nodes).last(found.size());
    const auto dns = std::make_shared<DnsNodes>(entry, named);
    for (size_t place = 0; place < named.size(); ++place) {
      named[place].dns = dns;
      named[place].place = place;
    }
  }
  return nodes;
}

}  // namespace gpuyard::internal
