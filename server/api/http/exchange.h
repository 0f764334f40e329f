// One HTTP request and its reply, as routes see them.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "server/auth/authenticator.h"

namespace gpuyard::server {

class HttpRequest {
 public:
  virtual ~HttpRequest() = default;

  // HEAD comes as GET.
  virtual std::string_view method() const = 0;
  // Decoded, and without the query.
  virtual std::string_view path() const = 0;
  // Empty if it has no such header.
  virtual std::string_view Header(const std::string& name) const = 0;
  virtual Credentials credentials() const = 0;

  // Nothing of a POST's body is read until this is called, once. It lasts as long as the request.
  virtual absl::StatusOr<std::string_view> ReadBody() = 0;
  virtual bool HasHungUp() const = 0;
};

struct HttpReply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
  bool may_compress = false;
};

// A JSON object with the keys "error" and "reason", under the status that suits the error.
HttpReply ErrorReply(const absl::Status& error);

}  // namespace gpuyard::server
