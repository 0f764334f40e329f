#pragma once

#include <functional>

#include "server/api/http/client_socket.h"
#include "server/api/http/exchange.h"
#include "server/service/limits.h"

namespace gpuyard::server {

// What all connections share.
struct HttpShared {
  const LimitOptions limits;
  std::atomic<int64_t> body_bytes = 0;  // Of the requests that have yet to be answered.
  std::atomic<bool> stopping = false;
};

using HttpHandler = std::function<HttpReply(HttpRequest&)>;

// Answers a connection's requests on this thread, until it ends.
void ServeHttp(ClientSocket& socket, HttpShared& shared, const HttpHandler& handler);

}  // namespace gpuyard::server
