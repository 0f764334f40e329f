#pragma once

#include "server/api/http/exchange.h"
#include "server/api/parts.h"

namespace gpuyard::server {

// The most inference calls that wait or run at once over HTTP, where each holds a thread.
inline constexpr int kMaxHttpCalls = 1024;

// The inference protocol's routes under /v2. Thread-safe.
class InferenceRoutes {
 public:
  explicit InferenceRoutes(const Parts& parts) : parts_(parts) {}

  // Waits for the answer.
  absl::StatusOr<HttpReply> Answer(HttpRequest& request);

 private:
  const Parts& parts_;
  std::atomic<int> calls_ = 0;
};

absl::Status RequireMethod(const HttpRequest& request, const std::string& method);

}  // namespace gpuyard::server
