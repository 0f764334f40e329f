#include "client/cli/web/web_site.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "client/cli/web/page_files.h"
#include "client/cli/web/web_api.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kWebCallPatience(10);

// A server from before the header gpuyard-role ignores it, and would show what only its caller
// may see. A server may be replaced at any time, so each request asks.
absl::Status CheckViewersRights(const Session& session) {
  return session.nodes->OnEach(
      session.call, [](internal::Connection& node, const internal::Call& call) -> absl::Status {
        v1::GetServerResponse server;
        RETURN_IF_ERROR(node.Send(call, v1::GetServerRequest(), &server));
        if (server.role() == "viewer" || server.role() == "none") return absl::OkStatus();
        return MakeError(absl::StatusCode::kUnimplemented, "SERVER_TOO_OLD",
                         absl::StrCat("the server at ", node.address(),
                                      " cannot limit a caller to a viewer's rights; upgrade it, or "
                                      "give --address a viewer's connection file"),
                         {{"address", node.address()}});
      });
}

}  // namespace

HttpFields WebSite::SecurityHeaders() {
  return {{"Content-Security-Policy",
           "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
           "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
          {"Cache-Control", "no-store"},
          {"Cross-Origin-Opener-Policy", "same-origin"},
          {"Cross-Origin-Resource-Policy", "same-origin"},
          {"Referrer-Policy", "same-origin"},
          {"X-Content-Type-Options", "nosniff"}};
}

absl::StatusOr<Session> WebSite::SessionForRequest() const {
  // The page tries again by itself, and should show at once that a server is away.
  Session session{session_.nodes,
                  internal::Call(kWebCallPatience, session_.call.stop()).WithoutRetries()};
  if (rights_ == Rights::kUsers) return session;
  session.call = session.call.AsViewer();
  RETURN_IF_ERROR(CheckViewersRights(session));
  return session;
}

HttpResponse WebSite::Answer(const HttpRequest& request) const {
  const absl::Status allowed = access_.CheckHostAndOrigin(request);
  if (!allowed.ok()) return ErrorResponse(allowed);
  absl::StatusOr<HttpResponse> answer = AnswerOrFail(request);
  if (answer.ok()) return *std::move(answer);
  HttpResponse response = ErrorResponse(answer.status());
  // A browser logs each error status, so the page asks to be told in the body alone.
  if (request.headers.contains("gpuyard-errors-in-body")) response.status = 200;
  if (response.status == 401) response.headers.emplace("WWW-Authenticate", "Bearer");
  return response;
}

absl::StatusOr<HttpResponse> WebSite::AnswerOrFail(const HttpRequest& request) const {
  const std::span<const PageFile> files = PageFiles();
  const auto file = std::ranges::find(files, request.path, &PageFile::path);
  if (file != files.end() && !request.is_post) {
    return HttpResponse{.type = std::string(file->type), .body = std::string(file->content)};
  }
  RETURN_IF_ERROR(access_.CheckToken(request));
  ASSIGN_OR_RETURN(const Session session, SessionForRequest());
  return AnswerApi(session, request);
}

}  // namespace gpuyard::cli
