// The calls under /api/ (docs/web.md). Where a command does the same, each gives its JSON.
#pragma once

#include "client/cli/session.h"
#include "client/cli/web/http_server.h"

namespace gpuyard::cli {

// `session` has this one request's deadline, and the rights that it may use.
absl::StatusOr<HttpResponse> AnswerApi(const Session& session, const HttpRequest& request);

// With the JSON that a command prints when it fails.
HttpResponse ErrorResponse(const absl::Status& error);

}  // namespace gpuyard::cli
