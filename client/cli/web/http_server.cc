#include "client/cli/web/http_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

// How often an idle connection wakes to see whether the server is stopping.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 250000
#define CPPHTTPLIB_LISTEN_BACKLOG 128
#include <httplib.h>

#include <thread>

#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// Each open connection has a thread, and a browser opens up to six.
constexpr size_t kLeastHttpThreads = 2;
constexpr size_t kMostHttpThreads = 512;
constexpr size_t kMostPathBytes = 256;
constexpr size_t kMostBodyBytes = 64 << 10;

absl::StatusOr<std::shared_ptr<httplib::Server>> NewHttpServer(const HttpOptions& options) {
  if (options.certificate.empty()) return std::make_shared<httplib::Server>();
  for (const std::string& file : {options.certificate, options.key}) {
    if (access(file.c_str(), R_OK) != 0) return absl::ErrnoToStatus(errno, "cannot read " + file);
  }
  auto server = std::make_shared<httplib::SSLServer>(options.certificate.c_str(),
                                                     options.key.c_str(), nullptr, nullptr, "");
  if (server->is_valid()) return server;
  return InvalidArgument("INVALID_REQUEST",
                         absl::StrCat(options.certificate, " and ", options.key,
                                      " are not a certificate and its unencrypted key, in PEM"));
}

}  // namespace

absl::StatusOr<HttpServer> HttpServer::Listen(const HttpOptions& options) {
  absl::StatusOr<std::shared_ptr<httplib::Server>> made = NewHttpServer(options);
  if (!made.ok()) return made.status();
  HttpServer result;
  result.server_ = *std::move(made);
  httplib::Server& server = *result.server_;
  server.new_task_queue = [] {
    return new httplib::ThreadPool(kLeastHttpThreads, kMostHttpThreads);
  };
  server.set_default_headers({options.headers.begin(), options.headers.end()});
  server.set_payload_max_length(kMostBodyBytes);
  server.set_tcp_nodelay(true);
  // The library matches paths with std::regex, whose use of the stack grows with their length.
  server.set_pre_routing_handler([](const httplib::Request& request, httplib::Response& response) {
    if (request.path.size() <= kMostPathBytes) return httplib::Server::HandlerResponse::Unhandled;
    response.status = httplib::UriTooLong_414;
    return httplib::Server::HandlerResponse::Handled;
  });
  // The library's own choice, SO_REUSEPORT, would let two programs share the port.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  errno = 0;
  if (options.port == 0) {
    result.port_ = server.bind_to_any_port(options.host);
  } else if (server.bind_to_port(options.host, options.port)) {
    result.port_ = options.port;
  }
  if (result.port_ > 0) return result;
  const int error = errno == 0 ? EADDRNOTAVAIL : errno;
  const std::string message =
      absl::StrCat("cannot listen on port ", options.port, " of ", options.host, " (",
                   std::strerror(error), "); give --listen another address");
  return error == EADDRINUSE ? absl::AlreadyExistsError(message)
                             : absl::FailedPreconditionError(message);
}

void HttpServer::ServeDuring(const Handler& handler, const std::function<void()>& wait) {
  const auto answer = [&handler](const httplib::Request& from, httplib::Response& to) {
    HttpRequest request{.is_post = from.method == "POST",
                        .path = from.path,
                        .parameters = {from.params.begin(), from.params.end()}};
    for (const auto& [name, value] : from.headers) {
      request.headers.emplace(absl::AsciiStrToLower(name), value);
    }
    HttpResponse response = handler(request);
    to.status = response.status;
    for (const auto& [name, value] : response.headers) to.set_header(name, value);
    to.set_content(std::move(response.body), response.type);
  };
  server_->Get(".*", answer).Post(".*", answer);
  const std::jthread listener([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
  wait();
  server_->stop();
}

}  // namespace gpuyard::cli
