#include "server/api/http/inference_routes.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>

#include <future>
#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/api/http/infer_body.h"
#include "server/api/http/json_reader.h"
#include "server/base/await_action.h"
#include "server/serving/inference/inference_service.h"

namespace gpuyard::server {
namespace {

using google::protobuf::FieldDescriptor;

constexpr std::chrono::milliseconds kHangUpCheckPeriod{100};

// Protobuf's own JSON has 64-bit numbers as strings, which Triton's clients cannot read.
nlohmann::ordered_json ToJson(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& of = *message.GetReflection();
  auto object = nlohmann::ordered_json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->has_presence() && !of.HasField(message, field)) continue;
    nlohmann::ordered_json& value = object[std::string(field->name())];
    if (field->is_repeated()) {
      value = nlohmann::ordered_json::array();
      for (int k = 0; k < of.FieldSize(message, field); ++k) {
        if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
          value.push_back(ToJson(of.GetRepeatedMessage(message, field, k)));
        } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
          value.push_back(of.GetRepeatedString(message, field, k));
        } else {
          value.push_back(of.GetRepeatedInt64(message, field, k));
        }
      }
      continue;
    }
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        value = ToJson(of.GetMessage(message, field));
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        value = of.GetString(message, field);
        break;
      case FieldDescriptor::CPPTYPE_ENUM:
        value = std::string(of.GetEnum(message, field)->name());
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        value = of.GetBool(message, field);
        break;
      case FieldDescriptor::CPPTYPE_INT32:
        value = of.GetInt32(message, field);
        break;
      default:
        value = of.GetUInt64(message, field);
    }
  }
  return object;
}

HttpReply JsonReply(const nlohmann::ordered_json& value, int status = 200) {
  return {status, value.dump(-1, ' ', /*ensure_ascii=*/false,
                             nlohmann::ordered_json::error_handler_t::replace)};
}

// One request whose route is known, and whose caller has been let in.
struct RoutedCall {
  const Parts& parts;
  HttpRequest& http;
  std::atomic<int>& waiting_calls;
  Caller caller;
  std::string model;
  std::string version;

  template <typename Request>
  Request About() const {
    Request request;
    request.set_name(model);
    request.set_version(version);
    return request;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Ask(absl::Status (InferenceService::*method)(const Caller&,
                                                                        const Request&, Response&),
                               const Request& request = {}) const {
    Response response;
    RETURN_IF_ERROR(AwaitAction(
        parts.loop, [&] { return (parts.inference.*method)(caller, request, response); }));
    return response;
  }

  // The body of a repository's route is an object, or is empty.
  absl::Status ReadOptions(absl::FunctionRef<void(JsonReader&, std::string_view key)> read) const {
    ASSIGN_OR_RETURN(const std::string_view body, http.ReadBody());
    JsonReader json(body);
    if (json.Peek() != '\0') json.ReadObject([&](std::string_view key) { read(json, key); });
    return json.Finish();
  }

  // Counts a call that may wait for long. Call Leave after it, even if it fails.
  absl::Status Enter() const {
    if (++waiting_calls <= kMaxHttpCalls) return absl::OkStatus();
    return TryLater("OVERLOADED", "http_calls",
                    absl::StrCat("the server has ", kMaxHttpCalls,
                                 " calls over HTTP, which is the limit, though gRPC takes more"));
  }
  void Leave() const { --waiting_calls; }
};

template <typename Response>
absl::StatusOr<HttpReply> MessageReply(const absl::StatusOr<Response>& response) {
  RETURN_IF_ERROR(response.status());
  return JsonReply(ToJson(*response));
}

absl::StatusOr<HttpReply> GetLive(const RoutedCall& call) {
  return MessageReply(call.Ask(&InferenceService::ServerLive));
}

absl::StatusOr<HttpReply> GetReady(const RoutedCall& call) {
  ASSIGN_OR_RETURN(const auto response, call.Ask(&InferenceService::ServerReady));
  return JsonReply(ToJson(response), response.ready() ? 200 : 400);
}

absl::StatusOr<HttpReply> GetServerMetadata(const RoutedCall& call) {
  return MessageReply(call.Ask(&InferenceService::ServerMetadata));
}

absl::StatusOr<HttpReply> GetModelMetadata(const RoutedCall& call) {
  return MessageReply(
      call.Ask(&InferenceService::ModelMetadata, call.About<inference::ModelMetadataRequest>()));
}

absl::StatusOr<HttpReply> GetModelReady(const RoutedCall& call) {
  const absl::Status ready = AwaitAction(call.parts.loop, [&] {
    return call.parts.inference.CheckReady(call.caller, call.model, call.version);
  });
  if (ready.ok()) return JsonReply({{"name", call.model}, {"ready", true}});
  HttpReply reply = ErrorReply(ready);
  // The protocol says no with a status from 400 to 499.
  if (reply.status >= 500) reply.status = 400;
  return reply;
}

absl::StatusOr<HttpReply> GetConfig(const RoutedCall& call) {
  ASSIGN_OR_RETURN(const auto response, call.Ask(&InferenceService::ModelConfig,
                                                 call.About<inference::ModelConfigRequest>()));
  return JsonReply(ToJson(response.config()));
}

absl::StatusOr<HttpReply> GetStatistics(const RoutedCall& call) {
  return MessageReply(call.Ask(&InferenceService::ModelStatistics,
                               call.About<inference::ModelStatisticsRequest>()));
}

absl::StatusOr<HttpReply> PostIndex(const RoutedCall& call) {
  inference::RepositoryIndexRequest request;
  RETURN_IF_ERROR(call.ReadOptions([&](JsonReader& json, std::string_view key) {
    key == "ready" ? request.set_ready(json.ReadBool()) : json.Skip();
  }));
  ASSIGN_OR_RETURN(const auto response, call.Ask(&InferenceService::RepositoryIndex, request));
  return JsonReply(ToJson(response)["models"]);
}

absl::StatusOr<HttpReply> PostLoad(const RoutedCall& call) {
  inference::RepositoryModelLoadRequest request;
  request.set_model_name(call.model);
  RETURN_IF_ERROR(call.ReadOptions([&](JsonReader& json, std::string_view key) {
    if (key != "parameters") return json.Skip();
    json.ReadObject([&](std::string_view name) {
      // The service refuses any parameter, so one name is all that it needs.
      if (request.parameters().empty()) (*request.mutable_parameters())[name];
      json.Skip();
    });
  }));
  const absl::Cleanup leave = [&] { call.Leave(); };
  RETURN_IF_ERROR(call.Enter());
  const auto loaded = std::make_shared<std::promise<absl::Status>>();
  AwaitAction(call.parts.loop, [&] {
    call.parts.inference.RepositoryModelLoad(
        call.caller, request, [loaded](const absl::Status& status) { loaded->set_value(status); });
  });
  std::future<absl::Status> future = loaded->get_future();
  while (future.wait_for(kHangUpCheckPeriod) != std::future_status::ready) {
    if (call.http.HasHungUp()) return absl::CancelledError("the client hung up");
  }
  RETURN_IF_ERROR(future.get());
  return HttpReply{.body = "{}"};
}

absl::StatusOr<HttpReply> PostUnload(const RoutedCall& call) {
  RETURN_IF_ERROR(call.ReadOptions([](JsonReader& json, std::string_view) { json.Skip(); }));
  inference::RepositoryModelUnloadRequest request;
  request.set_model_name(call.model);
  return MessageReply(call.Ask(&InferenceService::RepositoryModelUnload, request));
}

absl::StatusOr<HttpReply> PostInfer(const RoutedCall& call) {
  InferenceService& service = call.parts.inference;
  ASSIGN_OR_RETURN(const std::string_view bytes, call.http.ReadBody());
  ASSIGN_OR_RETURN(InferBody body, ReadInferBody(bytes, call.http.Header(kJsonLengthHeader)));
  body.request.model = call.model;
  body.request.version = call.version;
  ASSIGN_OR_RETURN(body.request.timeout, ReadTimeoutHeader(call.http.Header(kTimeoutHeader)));

  const absl::Cleanup leave = [&] { call.Leave(); };
  RETURN_IF_ERROR(call.Enter());
  std::promise<absl::StatusOr<InferReply>> promise;
  std::future<absl::StatusOr<InferReply>> future = promise.get_future();
  const uint64_t id = service.NewId();
  service.Infer(id, call.caller, std::move(body.request),
                [promise = std::move(promise)](absl::StatusOr<InferReply> reply) mutable {
                  promise.set_value(std::move(reply));
                });
  while (future.wait_for(kHangUpCheckPeriod) != std::future_status::ready) {
    if (call.http.HasHungUp()) service.Cancel(id);
  }
  ASSIGN_OR_RETURN(const InferReply inferred, future.get());

  ReplyBody written = WriteReplyBody(inferred, body.binary);
  HttpReply reply{.body = std::move(written.bytes)};
  if (written.json_length.has_value()) {
    reply.content_type = "application/octet-stream";
    reply.headers.emplace_back(kJsonLengthHeader, absl::StrCat(*written.json_length));
  }
  return reply;
}

struct InferenceRoute {
  const char* method;
  std::string_view pattern;
  std::optional<Role> role;  // Empty if it needs no credentials, even over TLS.
  absl::StatusOr<HttpReply> (*answer)(const RoutedCall&);
};

// The first that matches is taken.
constexpr auto kRoutes = std::to_array<InferenceRoute>({
    {"POST", "/v2/models/NAME/infer", Role::kUser, PostInfer},
    {"POST", "/v2/models/NAME/versions/N/infer", Role::kUser, PostInfer},
    {"GET", "/v2/health/live", std::nullopt, GetLive},
    {"GET", "/v2/health/ready", std::nullopt, GetReady},
    {"GET", "/v2", Role::kNone, GetServerMetadata},
    {"GET", "/v2/models/stats", Role::kUser, GetStatistics},
    {"GET", "/v2/models/NAME", Role::kUser, GetModelMetadata},
    {"GET", "/v2/models/NAME/versions/N", Role::kUser, GetModelMetadata},
    {"GET", "/v2/models/NAME/ready", Role::kUser, GetModelReady},
    {"GET", "/v2/models/NAME/versions/N/ready", Role::kUser, GetModelReady},
    {"GET", "/v2/models/NAME/config", Role::kUser, GetConfig},
    {"GET", "/v2/models/NAME/versions/N/config", Role::kUser, GetConfig},
    {"GET", "/v2/models/NAME/stats", Role::kUser, GetStatistics},
    {"GET", "/v2/models/NAME/versions/N/stats", Role::kUser, GetStatistics},
    {"POST", "/v2/repository/index", Role::kUser, PostIndex},
    {"POST", "/v2/repository/models/NAME/load", Role::kUser, PostLoad},
    {"POST", "/v2/repository/models/NAME/unload", Role::kUser, PostUnload},
});

// Sets the call's model and version, if the path has them.
bool MatchPath(std::string_view pattern, std::span<const std::string_view> parts,
               RoutedCall& call) {
  call.model.clear();
  call.version.clear();
  size_t next = 0;
  for (const std::string_view wanted : absl::StrSplit(pattern, '/', absl::SkipEmpty())) {
    if (next == parts.size()) return false;
    const std::string_view part = parts[next++];
    if (wanted == "NAME" || wanted == "N") {
      (wanted == "N" ? call.version : call.model) = part;
    } else if (wanted != part) {
      return false;
    }
  }
  return next == parts.size();
}

}  // namespace

absl::StatusOr<HttpReply> InferenceRoutes::Answer(HttpRequest& request) {
  const std::vector<std::string_view> path = absl::StrSplit(request.path(), '/', absl::SkipEmpty());
  RoutedCall call{parts_, request, calls_};
  for (const InferenceRoute& route : kRoutes) {
    if (!MatchPath(route.pattern, path, call)) continue;
    if (route.role.has_value()) {
      ASSIGN_OR_RETURN(call.caller,
                       parts_.authenticator.Identify(request.credentials(), *route.role));
    }
    RETURN_IF_ERROR(RequireMethod(request, route.method));
    return route.answer(call);
  }
  return MakeError(absl::StatusCode::kNotFound, "NO_SUCH_ROUTE",
                   absl::StrCat("there is nothing at ", Quote(request.path()),
                                "; GET /v2 lists the extensions that this server has, and POST "
                                "/v2/repository/index lists its models"));
}

absl::Status RequireMethod(const HttpRequest& request, const std::string& method) {
  if (request.method() == method) return absl::OkStatus();
  return InvalidArgument("WRONG_METHOD", absl::StrCat("this route takes only ", method),
                         {{"allow", method}});
}

}  // namespace gpuyard::server
