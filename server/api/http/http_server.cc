#include "server/api/http/http_server.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/strip.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <condition_variable>
#include <list>

#include "common/status_macros.h"
#include "server/api/http/browser_check.h"
#include "server/api/http/http_session.h"
#include "server/api/http/inference_routes.h"
#include "server/api/http/tls_context.h"
#include "server/base/await_action.h"
#include "server/monitor/metrics.h"
#include "server/serving/inference/model_metrics.h"

namespace gpuyard::server {
namespace {

// More than the calls that may wait for a model, so that some are always left for other requests.
constexpr size_t kMaxConnections = kMaxHttpCalls + 256;

uint16_t& PortOf(sockaddr* address) {
  return address->sa_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(address)->sin6_port
                                        : reinterpret_cast<sockaddr_in*>(address)->sin_port;
}

// Listens on each address of the host that this machine has, all on one port.
absl::StatusOr<std::vector<UniqueFd>> ListenOnHost(const ListenAddress& address, int& port) {
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), address.port_or_path.c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(gai_strerror(error));
  }
  const absl::Cleanup free_list = [&] { freeaddrinfo(found); };
  std::vector<UniqueFd> sockets;
  int failure = 0;
  for (addrinfo* it = found; it != nullptr; it = it->ai_next) {
    UniqueFd listener(socket(it->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    // Connections inherit it.
    setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (!sockets.empty()) PortOf(it->ai_addr) = htons(port);
    if (bind(listener.get(), it->ai_addr, it->ai_addrlen) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0 ||
        getsockname(listener.get(), it->ai_addr, &it->ai_addrlen) != 0) {
      failure = errno;
      continue;
    }
    port = ntohs(PortOf(it->ai_addr));
    sockets.push_back(std::move(listener));
  }
  if (sockets.empty()) return absl::ErrnoToStatus(failure, "bind");
  return sockets;
}

class ThreadedHttpServer final : public HttpServer {
 public:
  explicit ThreadedHttpServer(const Parts& parts)
      : parts_(parts),
        shared_{parts.registry.limits()},
        tls_(parts.authenticator.options().folder),
        inference_(parts) {}

  absl::Status Listen(const HttpAddress& http) {
    if (http.address.tls) RETURN_IF_ERROR(tls_.Reload());
    int port = 0;
    ASSIGN_OR_RETURN(std::vector<UniqueFd> sockets, ListenOnHost(http.address, port));
    const HttpHandler handler = [this, http](HttpRequest& request) {
      absl::StatusOr<HttpReply> reply = Route(http, request);
      return reply.ok() ? *std::move(reply) : ErrorReply(reply.status());
    };
    for (UniqueFd& socket : sockets) {
      listeners_.push_back({std::move(socket), http.address.tls, handler});
    }
    urls_.push_back((http.address.tls ? "https://" : "http://") + http.address.Text(port));
    return absl::OkStatus();
  }

  void Begin() {
    metrics_ = Metrics::Start(parts_.loop, parts_.monitor);
    acceptor_ = std::jthread([this] { AcceptAll(); });
  }

  const std::vector<std::string>& urls() const override { return urls_; }

  void Stop() override {
    shared_.stopping = true;
    // This wakes the thread that waits for them.
    for (const Listener& listener : listeners_) shutdown(listener.socket.get(), SHUT_RDWR);
    acceptor_.join();
    std::unique_lock lock(mutex_);
    // The first way wakes the connections that are idle, and lets the others finish their writes.
    for (const int way : {SHUT_RD, SHUT_RDWR}) {
      for (const ClientSocket& client : clients_) shutdown(client.fd(), way);
      client_left_.wait_for(lock, std::chrono::seconds(2), [this] { return clients_.empty(); });
    }
  }

 private:
  struct Listener {
    UniqueFd socket;
    bool tls = false;
    HttpHandler handler;
  };

  absl::StatusOr<HttpReply> Route(const HttpAddress& http, HttpRequest& request) {
    if (request.path() == "/metrics") return Scrape(http, request);
    if (!http.serves_inference) {
      return MakeError(
          absl::StatusCode::kPermissionDenied, "METRICS_ONLY",
          "this address serves only /metrics, since other machines can reach it and it has no TLS. "
          "For inference, give the server a further --http address on loopback or with tls:, or "
          "open the whole API by passing --insecure with a --listen address such as 0.0.0.0:7460");
    }
    RETURN_IF_ERROR(RefuseWebPages(request, http.address));
    return inference_.Answer(request);
  }

  absl::StatusOr<HttpReply> Scrape(const HttpAddress& http, const HttpRequest& request) {
    // Prometheus may reach it through a tunnel or a proxy, by any name.
    if (IsFromBrowser(request)) RETURN_IF_ERROR(RefuseWebPages(request, http.address));
    if (!http.open_metrics) {
      RETURN_IF_ERROR(parts_.authenticator.Identify(request.credentials(), Role::kViewer).status());
    }
    RETURN_IF_ERROR(RequireMethod(request, "GET"));
    const auto models = AwaitAction(
        parts_.loop, [this] { return model_metrics_.Read(parts_.catalog, parts_.loader); });
    return HttpReply{.body = metrics_->Scrape() + ModelMetrics::Text(models),
                     .content_type = "text/plain; charset=utf-8",
                     .may_compress = true};
  }

  void AcceptAll() {
    std::vector<pollfd> watched;
    watched.reserve(listeners_.size());
    for (const Listener& listener : listeners_) watched.push_back({listener.socket.get(), POLLIN});
    while (!shared_.stopping) {
      poll(watched.data(), watched.size(), -1);
      for (size_t i = 0; i < watched.size(); ++i) {
        if (watched[i].revents != 0) Accept(listeners_[i]);
      }
    }
  }

  void Accept(const Listener& listener) {
    UniqueFd socket(accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    const bool lacks_descriptors = socket.get() < 0 && (errno == EMFILE || errno == ENFILE);
    // Files that are being replaced may not match for a moment.
    if (listener.tls) tls_.Reload().IgnoreError();
    std::unique_lock lock(mutex_);
    if (lacks_descriptors || clients_.size() >= kMaxConnections) DropSlowest(lock);
    if (socket.get() < 0 || clients_.size() >= kMaxConnections) return;
    const auto client = clients_.emplace(clients_.end(), std::move(socket),
                                         listener.tls ? tls_.current() : nullptr);
    try {
      std::thread([this, &listener, client] {
        ServeHttp(*client, shared_, listener.handler);
        const std::lock_guard leaving(mutex_);
        clients_.erase(client);
        client_left_.notify_all();
      }).detach();
    } catch (const std::system_error&) {
      clients_.erase(client);
      DropSlowest(lock);
    }
  }

  // Makes room by ending the connection whose client has kept the server waiting longest.
  void DropSlowest(std::unique_lock<std::mutex>& lock) {
    const auto slowest = std::ranges::min_element(clients_, {}, &ClientSocket::waiting_since);
    if (slowest != clients_.end() && slowest->waiting_since() != Clock::time_point::max()) {
      slowest->Abort();
    }
    const size_t before = clients_.size();
    client_left_.wait_for(lock, std::chrono::seconds(1), [&] { return clients_.size() < before; });
  }

  const Parts& parts_;
  HttpShared shared_;
  TlsContext tls_;
  InferenceRoutes inference_;
  std::shared_ptr<Metrics> metrics_;
  ModelMetrics model_metrics_;
  std::vector<Listener> listeners_;
  std::vector<std::string> urls_;

  std::mutex mutex_;
  std::condition_variable client_left_;
  std::list<ClientSocket> clients_;
  std::jthread acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const Parts& parts, std::span<const HttpAddress> addresses) {
  auto server = std::make_unique<ThreadedHttpServer>(parts);
  for (const HttpAddress& http : addresses) {
    RETURN_IF_ERROR(WithContext(server->Listen(http),
                                absl::StrCat("cannot serve HTTP on ", http.address.Text())));
  }
  server->Begin();
  return server;
}

}  // namespace gpuyard::server
