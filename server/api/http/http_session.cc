// cpp-httplib parses and writes the messages. It is given one connection at a time, since its own
// loop has a few threads for all clients and no bound on how slowly a request may come.

#include "server/api/http/http_session.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <httplib.h>

#include "common/expansion.h"
#include "common/text.h"
#include "server/serving/inference/request.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kIdleTime{300};
constexpr std::chrono::seconds kLongestReadPeriod{10};
// Less than ClientSocket::kProgressBytes, so all the headers must come within one period.
constexpr size_t kMaxHeadBytes = 32 << 10;
// httplib copies a body behind the headers, which is worth one write only for a small one.
constexpr size_t kMaxCopiedReplyBytes = 64 << 10;

class SocketAsStream final : public httplib::Stream {
 public:
  explicit SocketAsStream(ClientSocket& socket) : socket_(socket) {}

  ssize_t read(char* place, size_t size) override { return socket_.Read({place, size}); }
  ssize_t write(const char* bytes, size_t size) override { return socket_.Write({bytes, size}); }
  socket_t socket() const override { return socket_.fd(); }

  // Reads and writes do their own waiting, and nothing uses the rest.
  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  time_t duration() const override { return 0; }

 private:
  ClientSocket& socket_;
};

absl::Status BodyTooLarge(std::string_view problem) {
  return InvalidArgument("LIMIT_EXCEEDED", problem, {{"limit", "inference_bytes"}});
}

absl::Status BodyPastLimit() {
  return BodyTooLarge(absl::StrCat("the body is past the limit of ", BytesText(kMaxInferBytes),
                                   "; send fewer rows in each call"));
}

class HttpSession final : public httplib::Server, public HttpRequest {
 public:
  HttpSession(ClientSocket& socket, HttpShared& shared, const HttpHandler& handler)
      : socket_(socket),
        shared_(shared),
        handler_(handler),
        read_period_(std::min<Clock::duration>(kLongestReadPeriod, shared.limits.stall_timeout)) {
    // httplib writes a large body only while it thinks that it is listening.
    svr_sock_ = socket.fd();
    set_keep_alive_timeout(kIdleTime);
    set_keep_alive_max_count(INT32_MAX);
    set_payload_max_length(SIZE_MAX);
    Post("/", [this](const httplib::Request& /*request*/, httplib::Response& response,
                     const httplib::ContentReader& reader) {
      reader_ = &reader;
      Answer(response);
    });
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      Answer(response);
      return HandlerResponse::Handled;
    });
    set_error_handler([this](const httplib::Request& /*request*/, httplib::Response& response) {
      if (response.body.empty()) Send(ErrorReply(HeadError()), response);
      return HandlerResponse::Handled;
    });
  }

  void Serve() {
    socket_.Expect(read_period_);
    if (!socket_.Handshake()) return;
    certificate_name_ = socket_.CertificateName();
    SocketAsStream stream(socket_);
    const std::function<void(httplib::Request&)> prepare = [this](auto& it) { Prepare(it); };
    for (bool closed = false; !closed && !failed_ && !shared_.stopping;) {
      socket_.Expect(kIdleTime);
      if (!socket_.AwaitBytes()) return;
      socket_.Expect(read_period_, kMaxHeadBytes);
      if (!process_request(stream, "", 0, "", 0, /*close_connection=*/false, closed, prepare)) {
        return;
      }
    }
  }

  std::string_view method() const override {
    return request_->method == "HEAD" ? "GET" : std::string_view(request_->method);
  }
  std::string_view path() const override { return path_; }

  std::string_view Header(const std::string& name) const override {
    const auto found = request_->headers.find(name);
    return found == request_->headers.end() ? std::string_view() : found->second;
  }

  Credentials credentials() const override {
    return {.authorization = Header("Authorization"),
            .client_key = Header("gpuyard-client-key"),
            .process_key = Header("gpuyard-process-key"),
            .over_tls = socket_.has_tls(),
            .certificate_name = certificate_name_};
  }

  absl::StatusOr<std::string_view> ReadBody() override {
    if (absl::StartsWithIgnoreCase(Header("Content-Type"), "multipart/")) {
      return InvalidArgument("INVALID_REQUEST", "the body must be JSON, not a multipart form");
    }
    const std::string_view encoding = Header("Content-Encoding");
    if (!encoding.empty() && encoding != "gzip" && encoding != "deflate") {
      return InvalidArgument(
          "INVALID_REQUEST",
          absl::StrCat("the body's Content-Encoding is ", Quote(encoding), "; use gzip or none"));
    }
    const size_t stated = request_->get_header_value_u64("Content-Length");
    if (stated > kMaxInferBytes) return BodyPastLimit();
    body_.reserve(stated);
    socket_.Expect(read_period_, 2 * kMaxInferBytes);
    if (awaits_continue_) socket_.Write("HTTP/1.1 100 Continue\r\n\r\n");
    absl::Status taken;
    const bool whole = (*reader_)([&](const char* bytes, size_t size) {
      taken = Take({bytes, size});
      return taken.ok();
    });
    socket_.Rest();
    if (whole) return body_;
    if (!taken.ok()) return taken;
    if (socket_.timed_out()) {
      return TooSlow(
          absl::StrCat("less than ", BytesText(ClientSocket::kProgressBytes), " of the body came"));
    }
    return InvalidArgument("INVALID_REQUEST",
                           "the body does not fit its Content-Length, its chunks or its encoding");
  }

  bool HasHungUp() const override { return socket_.HasHungUp(); }

 private:
  // Takes away what httplib would otherwise act on by itself.
  void Prepare(httplib::Request& request) {
    request_ = &request;
    path_ = std::exchange(request.path, "/");
    request.ranges.clear();
    httplib::Headers& headers = request.headers;
    // The client is asked for its body only once it has been let in.
    awaits_continue_ = headers.erase("Expect") > 0 && request.version == "HTTP/1.1";
    headers.erase("Upgrade");
    if (Header("Content-Encoding") == "identity") headers.erase("Content-Encoding");
    // Otherwise it would take all that follows for the body.
    if (!httplib::detail::is_chunked_transfer_encoding(headers) &&
        !headers.contains("Content-Length")) {
      headers.emplace("Content-Length", "0");
    }
  }

  void Answer(httplib::Response& response) {
    socket_.Rest();
    HttpReply reply;
    try {
      reply = handler_(*this);
    } catch (const std::bad_alloc&) {
      reply = ErrorReply(TryLater("OVERLOADED", "request_memory", "the server is out of memory"));
    }
    shared_.body_bytes -= std::ssize(body_);
    std::string().swap(body_);
    if (!reply.may_compress) request_->headers.erase("Accept-Encoding");
    Send(std::move(reply), response);
  }

  void Send(HttpReply reply, httplib::Response& response) {
    // No more is read, so a body that nobody wanted ends the connection.
    socket_.Expect(shared_.limits.stall_timeout, 0);
    // httplib tells the client that the connection ends after an error.
    failed_ = reply.status >= 400;
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    if (reply.may_compress || reply.body.size() <= kMaxCopiedReplyBytes) {
      return response.set_content(std::move(reply.body), reply.content_type);
    }
    const auto body = std::make_shared<std::string>(std::move(reply.body));
    response.set_content_provider(body->size(), reply.content_type,
                                  [body](size_t offset, size_t size, httplib::DataSink& sink) {
                                    return sink.write(body->data() + offset, size);
                                  });
  }

  absl::Status Take(std::string_view bytes) {
    const size_t size = body_.size() + bytes.size();
    if (size > kMaxInferBytes) return BodyPastLimit();
    if (size > MostExpandedBytes(socket_.transferred())) {
      return BodyTooLarge(absl::StrCat("the body expands more than ", kMaxExpansion,
                                       " times, to over ", BytesText(kFreelyExpandedBytes),
                                       "; send it without compression"));
    }
    body_ += bytes;
    const int64_t total = shared_.body_bytes += std::ssize(bytes);
    // Small requests get through whatever large ones hold, and so does a lone one.
    if (total <= shared_.limits.request_memory || total == std::ssize(body_) ||
        size < kLeastCountedRequestBytes) {
      return absl::OkStatus();
    }
    return TryLater("OVERLOADED", "request_memory",
                    absl::StrCat("the bodies of HTTP requests would take more than ",
                                 BytesText(shared_.limits.request_memory), " (--request-memory)"));
  }

  absl::Status TooSlow(std::string_view problem) const {
    return MakeError(absl::StatusCode::kDeadlineExceeded, "TRANSFER_STALLED",
                     absl::StrCat(problem, " within ", SecondsText(ToSeconds(read_period_))),
                     {{"limit", "stall_timeout"}});
  }

  // For a request that httplib refused before any handler saw it.
  absl::Status HeadError() const {
    if (socket_.timed_out()) return TooSlow("the request's headers did not come");
    return InvalidArgument("INVALID_REQUEST",
                           "the request is not valid HTTP/1.1, or its URL or headers are too long");
  }

  ClientSocket& socket_;
  HttpShared& shared_;
  const HttpHandler& handler_;
  const Clock::duration read_period_;
  std::string certificate_name_;
  bool failed_ = false;

  // The request that is being answered.
  httplib::Request* request_ = nullptr;
  const httplib::ContentReader* reader_ = nullptr;
  std::string path_;
  bool awaits_continue_ = false;
  std::string body_;
};

}  // namespace

void ServeHttp(ClientSocket& socket, HttpShared& shared, const HttpHandler& handler) {
  HttpSession(socket, shared, handler).Serve();
  socket.Close();
}

}  // namespace gpuyard::server
