#include "server/api/http/browser_check.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

// Whether nobody else's DNS server decides where this Host leads.
bool IsOwnHost(std::string_view host, const ListenAddress& address) {
  if (host.empty() || host.starts_with('[')) return true;
  const std::string name(host.substr(0, host.find(':')));
  in_addr ignored{};
  return inet_pton(AF_INET, name.c_str(), &ignored) == 1 ||
         absl::EqualsIgnoreCase(name, "localhost") || absl::EqualsIgnoreCase(name, address.host);
}

absl::Status CrossOrigin(std::string_view message) {
  return MakeError(absl::StatusCode::kPermissionDenied, "CROSS_ORIGIN", message);
}

}  // namespace

absl::Status RefuseWebPages(const HttpRequest& request, const ListenAddress& address) {
  const std::string_view host = request.Header("Host");
  // Under another name, a browser would not accept the server's certificate.
  const bool is_own_host = address.tls || IsOwnHost(host, address);
  if (!is_own_host && address.is_local) {
    return CrossOrigin(absl::StrCat("the header Host is ", Quote(host),
                                    ", but this address answers ", "only to localhost, to ",
                                    address.host, " and to IP addresses"));
  }
  const std::string own = absl::StrCat(address.tls ? "https://" : "http://", host);
  const std::string_view origin = request.Header("Origin");
  // Old browsers name a form's page only here. A link that someone follows does no harm.
  const std::string_view page = request.method() == "GET" ? "" : request.Header("Referer");
  const std::string_view site = request.Header("Sec-Fetch-Site");
  const bool follows_link =
      request.method() == "GET" && request.Header("Sec-Fetch-Dest") == "document";
  if ((origin.empty() || (is_own_host && origin == own)) &&
      (page.empty() || (is_own_host && page.starts_with(own + "/"))) &&
      (follows_link || (site != "cross-site" && site != "same-site"))) {
    return absl::OkStatus();
  }
  return CrossOrigin(
      "a web page of another origin cannot call this server; call it from the "
      "page's own server");
}

bool IsFromBrowser(const HttpRequest& request) {
  return request.Header("User-Agent").starts_with("Mozilla/") || !request.Header("Origin").empty();
}

}  // namespace gpuyard::server
