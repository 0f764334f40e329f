// The Open Inference Protocol, whichever way a call came. Its gRPC and HTTP layers identify the
// caller, convert the messages, and do nothing else.
#pragma once

#include "inference.pb.h"
#include "server/base/event_loop.h"
#include "server/service/job_registry.h"
#include "server/serving/inference/request.h"
#include "server/serving/model_loader.h"

namespace gpuyard::server {

// The header in which gpuyard's own API takes a timeout, and its value if it is not empty.
inline constexpr char kTimeoutHeader[] = "gpuyard-timeout-ms";
absl::StatusOr<std::optional<std::chrono::nanoseconds>> ReadTimeoutHeader(std::string_view value);

class InferenceService {
 public:
  struct Setup {
    EventLoop& loop;
    JobService& jobs;
    const JobRegistry& registry;
    const Machine& machine;
    const Catalog& catalog;
    ModelLoader& loader;
  };
  using OnReply = absl::AnyInvocable<void(absl::StatusOr<InferReply>)>;

  explicit InferenceService(const Setup& setup) : setup_(setup) {}

  // Any thread may call these three. `on_reply` runs once, on any thread and perhaps before Infer
  // returns, and the request's bytes must last until then. Cancel a call only after Infer.
  uint64_t NewId() { return setup_.jobs.NewId(); }
  void Infer(uint64_t id, Caller caller, InferRequest request, OnReply on_reply);
  void Cancel(uint64_t id);

  // Call the rest from the loop's actions.
  absl::Status ServerLive(const Caller& caller, const inference::ServerLiveRequest& request,
                          inference::ServerLiveResponse& response);
  absl::Status ServerReady(const Caller& caller, const inference::ServerReadyRequest& request,
                           inference::ServerReadyResponse& response);
  absl::Status ServerMetadata(const Caller& caller, const inference::ServerMetadataRequest& request,
                              inference::ServerMetadataResponse& response);
  // Says why a model is not ready.
  absl::Status CheckReady(const Caller& caller, const std::string& name,
                          const std::string& version);
  absl::Status ModelReady(const Caller& caller, const inference::ModelReadyRequest& request,
                          inference::ModelReadyResponse& response);
  absl::Status ModelMetadata(const Caller& caller, const inference::ModelMetadataRequest& request,
                             inference::ModelMetadataResponse& response);
  absl::Status ModelConfig(const Caller& caller, const inference::ModelConfigRequest& request,
                           inference::ModelConfigResponse& response);
  absl::Status ModelStatistics(const Caller& caller,
                               const inference::ModelStatisticsRequest& request,
                               inference::ModelStatisticsResponse& response);
  absl::Status RepositoryIndex(const Caller& caller,
                               const inference::RepositoryIndexRequest& request,
                               inference::RepositoryIndexResponse& response);
  void RepositoryModelLoad(const Caller& caller,
                           const inference::RepositoryModelLoadRequest& request, const Done& done);
  absl::Status RepositoryModelUnload(const Caller& caller,
                                     const inference::RepositoryModelUnloadRequest& request,
                                     inference::RepositoryModelUnloadResponse& response);

 private:
  absl::StatusOr<ServedRef> Find(const Caller& caller, const std::string& name,
                                 const std::string& version) const;

  const Setup setup_;
};

}  // namespace gpuyard::server
