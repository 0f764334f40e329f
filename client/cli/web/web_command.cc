// gpuyard web

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <semaphore>

#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/web/browser.h"
#include "client/cli/web/web_site.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr int kUsualWebPort = 7463;

struct WebFlags {
  HostAndPort listen = {"127.0.0.1", std::nullopt};
  bool no_open = false;
  bool read_only = false;
  bool insecure = false;
  std::string certificate;
  std::string key;
  std::string token_file;
  std::vector<std::string> allowed_hosts;
};

absl::StatusOr<WebAccess> ChooseWebAccess(const WebFlags& flags) {
  WebAccess access{.host_names = {flags.listen.host}};
  ASSIGN_OR_RETURN(access.on_loopback, IsLoopbackHost(flags.listen.host));
  if (!access.on_loopback && flags.certificate.empty() && !flags.insecure) {
    return InvalidArgument(
        "INVALID_REQUEST",
        absl::StrCat("other machines can reach ", flags.listen.host,
                     ", and without TLS anyone on the network could read the token; give "
                     "--tls-cert and --tls-key, or --insecure"));
  }
  for (const std::string& text : flags.allowed_hosts) {
    ASSIGN_OR_RETURN(HostAndPort name, ParseHostAndPort(text));
    access.host_names.push_back(std::move(name.host));
  }
  if (!access.on_loopback) {
    std::ranges::move(OwnHostNames(), std::back_inserter(access.host_names));
  }
  ASSIGN_OR_RETURN(access.token, WebToken(flags.token_file));
  return access;
}

absl::StatusOr<HttpServer> ListenForWeb(const WebFlags& flags) {
  HttpOptions options{flags.listen.host, flags.listen.port.value_or(kUsualWebPort),
                      flags.certificate, flags.key, WebSite::SecurityHeaders()};
  absl::StatusOr<HttpServer> server = HttpServer::Listen(options);
  if (flags.listen.port.has_value() || !absl::IsAlreadyExists(server.status())) return server;
  // Several users of one machine may each have a page.
  options.port = 0;
  return HttpServer::Listen(options);
}

std::string PageUrl(const WebFlags& flags, const WebAccess& access, int port) {
  std::string host = flags.listen.host;
  if (host == "0.0.0.0" || host == "::") {
    host = flags.allowed_hosts.empty() ? access.host_names.back() : access.host_names[1];
  }
  if (absl::StrContains(host, ':')) host = absl::StrCat("[", host, "]");
  return absl::StrCat(flags.certificate.empty() ? "http://" : "https://", host, ":", port,
                      "/?token=", access.token);
}

void WaitForEndOf(const internal::Call& call) {
  std::binary_semaphore stopped(0);
  const std::stop_callback on_stop(call.stop(), [&stopped] { stopped.release(); });
  if (call.deadline().has_value()) {
    std::ignore = stopped.try_acquire_until(*call.deadline());
  } else {
    stopped.acquire();
  }
}

absl::Status ServeWeb(const CommonFlags& common, const WebFlags& flags) {
  ASSIGN_OR_RETURN(const WebAccess access, ChooseWebAccess(flags));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  // A service manager stops it as Ctrl-C does.
  signal(SIGTERM, [](int) { raise(SIGINT); });
  const WebSite site(session, access,
                     flags.read_only ? WebSite::Rights::kViewers : WebSite::Rights::kUsers);
  RETURN_IF_ERROR(site.SessionForRequest().status());
  ASSIGN_OR_RETURN(HttpServer server, ListenForWeb(flags));
  const std::string url = PageUrl(flags, access, server.port());
  server.ServeDuring(std::bind_front(&WebSite::Answer, &site), [&] {
    std::cout << (common.json ? Dump({{"url", url}}) : "The page is at " + url) << '\n'
              << std::flush;
    Say("note", absl::StrCat("anyone with that URL has ",
                             flags.read_only ? "a viewer's rights" : "your rights on the server",
                             "; Ctrl-C stops the page"));
    std::optional<BrowserLaunch> browser;
    if (!flags.no_open) browser.emplace(url);
    WaitForEndOf(session.call);
  });
  return absl::OkStatus();
}

}  // namespace

void AddWebCommand(Command program) {
  auto& flags = program.Keep<WebFlags>();
  const Command web =
      program.Add("web", "Show the pool in a browser, until Ctrl-C",
                  [&flags](const CommonFlags& common) { return ServeWeb(common, flags); });
  const auto read_address = [&flags](const std::string& text) -> absl::Status {
    const bool is_port = !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
    ASSIGN_OR_RETURN(flags.listen, ParseHostAndPort(is_port ? "127.0.0.1:" + text : text));
    return absl::OkStatus();
  };
  web.Parsed("--listen", "ADDR", read_address,
             "HOST:PORT, where port 0 picks one (default: 127.0.0.1:7463, or any free port)");
  web.Switch("--no-open", flags.no_open, "Do not start a browser");
  web.Switch("--read-only", flags.read_only, "Show only what a viewer may see, and change nothing");
  web.Text("--token-file", "FILE", flags.token_file,
           "Keep the URL's token in this file, so that the URL lasts")
      .NotEmpty();
  web.List("--allow-host", "NAME", flags.allowed_hosts,
           "Another name by which browsers reach the page");
  const Flag certificate =
      web.Text("--tls-cert", "FILE", flags.certificate, "Serve HTTPS with this PEM certificate")
          .NotEmpty();
  const Flag key = web.Text("--tls-key", "FILE", flags.key, "Its key").NotEmpty();
  certificate.Needs(key);
  key.Needs(certificate);
  web.Switch("--insecure", flags.insecure, "Allow an address other than loopback without TLS")
      .Excludes(certificate);
}

}  // namespace gpuyard::cli
