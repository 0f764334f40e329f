#pragma once

#include "client/cli/session.h"
#include "client/cli/web/web_access.h"

namespace gpuyard::cli {

// Answers the requests of `gpuyard web`: the page's files to anybody, and /api/ for the token.
// Thread-safe.
class WebSite {
 public:
  enum class Rights : uint8_t { kUsers, kViewers };

  WebSite(Session session, WebAccess access, Rights rights)
      : session_(std::move(session)), access_(std::move(access)), rights_(rights) {}

  // For every response.
  static HttpFields SecurityHeaders();

  // The session for one request. It fails if a server would not keep to a viewer's rights.
  absl::StatusOr<Session> SessionForRequest() const;

  HttpResponse Answer(const HttpRequest& request) const;

 private:
  absl::StatusOr<HttpResponse> AnswerOrFail(const HttpRequest& request) const;

  const Session session_;
  const WebAccess access_;
  const Rights rights_;
};

}  // namespace gpuyard::cli
