#include "client/cli/web/web_api.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "client/cli/doctor.h"
#include "client/cli/json_output.h"
#include "client/cli/message_json.h"
#include "client/cli/models.h"
#include "client/cli/queue_list.h"
#include "client/cli/status_json.h"
#include "client/cli/usage.h"
#include "client/cli/version.h"
#include "client/cli/web/parameters.h"
#include "client/cpp/command_client.h"
#include "client/cpp/history_client.h"
#include "client/cpp/messages.h"
#include "common/date_text.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace web {
namespace {

using Answer = absl::StatusOr<HttpResponse>;

HttpResponse JsonResponse(const Json& json) {
  return {.type = "application/json", .body = Dump(json) + "\n"};
}

Answer GetVersion(const Session& session, const Parameters& /*given*/) {
  std::vector<ServerInfo> servers = session.nodes->Describe(session.call);
  for (ServerInfo& server : servers) {
    if (!session.call.as_viewer()) break;
    server.user = "anonymous";
    server.role = "viewer";
  }
  return JsonResponse({{"version", GPUYARD_VERSION},
                       {"servers", ServersJson(servers)},
                       {"findings", MessagesJson(VersionMismatches(servers))}});
}

Answer GetDevices(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const auto all, session.devices().List(session.call, given.Text("type")));
  return JsonResponse(DevicesJson(all.message));
}

Answer GetHistory(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::optional<Seconds> period, given.Time("since"));
  ASSIGN_OR_RETURN(const std::optional<int32_t> steps, given.Count("steps"));
  ASSIGN_OR_RETURN(const auto history,
                   internal::HistoryClient(*session.nodes)
                       .Devices(session.call, {given.Text("device"), period, steps.value_or(0)}));
  return JsonResponse({{"history", MessagesJson(history)}});
}

Answer GetDoctor(const Session& session, const Parameters& /*given*/) {
  ASSIGN_OR_RETURN(const std::vector<v1::Finding> findings, ServerFindings(session));
  return JsonResponse(
      {{"healthy", std::ranges::count(findings, "error", &v1::Finding::severity) == 0},
       {"server_answered", true},
       {"findings", MessagesJson(findings)}});
}

bool HasWords(const v1::Job& job, const std::vector<std::string>& words) {
  const std::string text =
      absl::StrCat(job.id(), " ", job.owner(), " ", job.state(), " ", job.state_cause(), " ",
                   job.fallback_cause(), " ", absl::StrJoin(job.devices(), " "));
  return std::ranges::all_of(
      words, [&](const std::string& word) { return absl::StrContainsIgnoreCase(text, word); });
}

Answer GetJobs(const Session& session, const Parameters& given) {
  constexpr int64_t kRecent = 20;
  ASSIGN_OR_RETURN(const std::optional<int32_t> limit, given.Count("limit"));
  const std::string state = given.Text("state");
  const std::string owner = given.Text("owner");
  const std::vector<std::string> words =
      absl::StrSplit(given.Text("search"), ' ', absl::SkipEmpty());
  ASSIGN_OR_RETURN(
      std::vector<v1::Job> jobs,
      session.jobs().List(session.call, {.active_only = given.Switch("active") ||
                                                        state == "waiting" || state == "running"}));
  std::erase_if(jobs, [&](const v1::Job& job) {
    return (!state.empty() && job.state() != state) || (!owner.empty() && job.owner() != owner) ||
           !HasWords(job, words);
  });
  const int64_t found = std::ssize(jobs);
  const int64_t ended = std::ssize(std::ranges::stable_partition(jobs, internal::IsActive));
  const int64_t usual = given.Switch("all") ? found : found - ended + kRecent;
  jobs.resize(std::min(found, limit.has_value() ? int64_t{*limit} : usual));
  return JsonResponse({{"jobs", MessagesJson(jobs)}, {"left_out", found - std::ssize(jobs)}});
}

Answer GetJob(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::string id, given.Required("id"));
  const absl::StatusOr<v1::Job> own = session.jobs().Get(session.call, id);
  if (own.ok()) return JsonResponse(MessageJson(*own));
  if (!absl::IsNotFound(own.status()) && !absl::IsPermissionDenied(own.status())) {
    return own.status();
  }
  // Other users' jobs are only in the list.
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, session.jobs().List(session.call, {}));
  const auto found = std::ranges::find(jobs, id, &v1::Job::id);
  if (found != jobs.end()) return JsonResponse(MessageJson(*found));
  return MakeError(absl::StatusCode::kNotFound, "JOB_NOT_FOUND",
                   absl::StrCat("the server has no job ", Quote(id),
                                "; it forgets old jobs, and at a restart all but detached ones"),
                   {{"job", id}});
}

Answer GetReport(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::string id, given.Required("id"));
  ASSIGN_OR_RETURN(const v1::JobReport report,
                   internal::HistoryClient(*session.nodes).Report(session.call, id));
  return JsonResponse(MessageJson(report));
}

Answer GetLeases(const Session& session, const Parameters& /*given*/) {
  ASSIGN_OR_RETURN(const std::vector<v1::Lease> leases, session.leases().List(session.call));
  return JsonResponse({{"leases", MessagesJson(leases)}});
}

Answer GetUsage(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::optional<Seconds> period, given.Time("since"));
  ASSIGN_OR_RETURN(const UsageRange range, ParseUsageRange(given.Text("from"), given.Text("to")));
  ASSIGN_OR_RETURN(const std::vector<v1::Usage> usage,
                   session.status().Usage(session.call, period, range));
  if (!given.Switch("csv")) return JsonResponse(UsageJson(usage));
  return HttpResponse{.type = "text/csv; charset=utf-8", .body = UsageCsv(usage)};
}

Answer GetModels(const Session& session, const Parameters& /*given*/) {
  ASSIGN_OR_RETURN(const Json json, ModelsJson(session));
  return JsonResponse(json);
}

Answer GetQueue(const Session& session, const Parameters& /*given*/) {
  ASSIGN_OR_RETURN(const Json json, QueueJson(session));
  return JsonResponse(json);
}

Answer GetQueueCounts(const Session& session, const Parameters& /*given*/) {
  ASSIGN_OR_RETURN(const v1::GetQueueResponse queue,
                   internal::CommandClient(*session.nodes).GetQueue(session.call));
  return JsonResponse({{"users", MessagesJson(queue.users())}});
}

Answer CancelCommand(const Session& session, const Parameters& given) {
  RETURN_IF_ERROR(given.Required("id").status());
  ASSIGN_OR_RETURN(const std::optional<int32_t> id, given.Count("id"));
  ASSIGN_OR_RETURN(const std::vector<v1::QueuedCommand> commands,
                   internal::CommandClient(*session.nodes).Cancel(session.call, {id.value_or(0)}));
  return JsonResponse({{"commands", MessagesJson(commands)}});
}

Answer Book(const Session& session, const Parameters& given) {
  BookingOptions options{.purpose = given.Text("purpose"), .group = given.Text("group")};
  ASSIGN_OR_RETURN(const std::string at, given.Required("at"));
  ASSIGN_OR_RETURN(const TypedTime start, ParseDateTime(at, TimeDirection::kFuture));
  options.start = absl::ToChronoTime(start.time);
  ASSIGN_OR_RETURN(const std::optional<Seconds> duration, given.Time("for"));
  options.duration = duration.value_or(options.duration);
  ASSIGN_OR_RETURN(const std::optional<int32_t> count, given.Count("count"));
  options.wish.count = count.value_or(1);
  if (!given.Text("device").empty()) options.wish.devices = {given.Text("device")};
  ASSIGN_OR_RETURN(const v1::Lease booking, session.leases().Book(session.call, options));
  return JsonResponse(MessageJson(booking));
}

Answer CancelJob(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::string id, given.Required("id"));
  ASSIGN_OR_RETURN(const v1::Job before, session.jobs().Get(session.call, id));
  RETURN_IF_ERROR(session.jobs().Cancel(session.call, id));
  return JsonResponse(
      {{"id", id}, {"state", internal::IsActive(before) ? "cancelled" : before.state()}});
}

Answer ReleaseLease(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::string id, given.Required("id"));
  ASSIGN_OR_RETURN(const v1::Lease lease, session.leases().Release(session.call, id, ""));
  return JsonResponse(MessageJson(lease));
}

Answer OneDevice(const absl::StatusOr<v1::Device>& device) {
  RETURN_IF_ERROR(device.status());
  return JsonResponse({{"devices", Json::array({MessageJson(*device)})}, {"notes", Json::array()}});
}

Answer Drain(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::string device, given.Required("device"));
  return OneDevice(session.devices().Drain(session.call, device, given.Text("reason")));
}

Answer Undrain(const Session& session, const Parameters& given) {
  ASSIGN_OR_RETURN(const std::string device, given.Required("device"));
  return OneDevice(session.devices().Undrain(session.call, device));
}

struct Route {
  std::string_view method;
  std::string_view path;
  std::string_view parameters;
  Answer (*answer)(const Session&, const Parameters&);
};

constexpr auto kRoutes = std::to_array<Route>({
    {"GET", "/api/devices", "type", GetDevices},
    {"GET", "/api/history", "device since steps", GetHistory},
    {"GET", "/api/doctor", "", GetDoctor},
    {"GET", "/api/jobs", "active all state owner search limit", GetJobs},
    {"GET", "/api/job", "id", GetJob},
    {"GET", "/api/report", "id", GetReport},
    {"GET", "/api/leases", "", GetLeases},
    {"GET", "/api/models", "", GetModels},
    {"GET", "/api/queue", "", GetQueue},
    {"GET", "/api/queue/counts", "", GetQueueCounts},
    {"GET", "/api/usage", "since from to csv", GetUsage},
    {"GET", "/api/version", "", GetVersion},
    {"POST", "/api/cancel", "id", CancelJob},
    {"POST", "/api/queue/cancel", "id", CancelCommand},
    {"POST", "/api/lease/book", "at for count device purpose group", Book},
    {"POST", "/api/lease/release", "id", ReleaseLease},
    {"POST", "/api/drain", "device reason", Drain},
    {"POST", "/api/undrain", "device", Undrain},
});

int HttpStatusOf(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
    case kFailedPrecondition:
    case kOutOfRange:
      return 400;
    case kUnauthenticated:
      return 401;
    case kPermissionDenied:
      return 403;
    case kNotFound:
      return 404;
    case kAlreadyExists:
    case kAborted:
      return 409;
    case kResourceExhausted:
      return 429;
    case kUnimplemented:
      return 501;
    case kUnavailable:
    case kCancelled:
      return 503;
    case kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

}  // namespace
}  // namespace web

absl::StatusOr<HttpResponse> AnswerApi(const Session& session, const HttpRequest& request) {
  const auto* const route = std::ranges::find(web::kRoutes, request.path, &web::Route::path);
  if (route == web::kRoutes.end()) {
    const auto name = [](std::string* out, const web::Route& it) { *out += it.path; };
    return MakeError(absl::StatusCode::kNotFound, "INVALID_REQUEST",
                     absl::StrCat("there is no ", Quote(request.path), "; there are ",
                                  absl::StrJoin(web::kRoutes, ", ", name)));
  }
  if (request.is_post && session.call.as_viewer()) {
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_PERMITTED",
                     "this page is read-only; use the gpuyard command, or start your own page "
                     "with `gpuyard web`");
  }
  if (request.is_post != (route->method == "POST")) {
    HttpResponse response = ErrorResponse(
        InvalidArgument("INVALID_REQUEST", absl::StrCat(route->path, " takes ", route->method)));
    response.status = 405;
    response.headers.emplace("Allow", route->method);
    return response;
  }
  ASSIGN_OR_RETURN(const Parameters given, Parameters::Read(request.parameters, route->parameters));
  return route->answer(session, given);
}

HttpResponse ErrorResponse(const absl::Status& error) {
  return {web::HttpStatusOf(error.code()), "application/json", ErrorJson(error) + "\n"};
}

}  // namespace gpuyard::cli
