// Serves HTTP or HTTPS. It hides cpp-httplib, which is slow to compile.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

namespace httplib {
class Server;
}  // namespace httplib

namespace gpuyard::cli {

using HttpFields = std::multimap<std::string, std::string>;

struct HttpRequest {
  bool is_post = false;
  std::string path;
  HttpFields parameters;  // Of the query, and of a form in the body.
  HttpFields headers;     // Their names are in lower case.
};

struct HttpResponse {
  int status = 200;
  std::string type;
  std::string body;
  HttpFields headers = {};
};

struct HttpOptions {
  std::string host;  // A name, or an address without brackets.
  int port = 0;      // With 0 the system picks one.
  // Both are PEM files, and both are empty for plain HTTP.
  std::string certificate;
  std::string key;
  HttpFields headers;  // For every response.
};

class HttpServer {
 public:
  // It is called on several threads at once.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // Fails with ALREADY_EXISTS if the port is taken.
  static absl::StatusOr<HttpServer> Listen(const HttpOptions& options);

  int port() const { return port_; }
  // Answers requests until `wait` returns.
  void ServeDuring(const Handler& handler, const std::function<void()>& wait);

 private:
  std::shared_ptr<httplib::Server> server_;
  int port_ = 0;
};

}  // namespace gpuyard::cli
