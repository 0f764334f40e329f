#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/status_macros.h"
#include "error_info.pb.h"
#include "health.pb.h"
#include "server/rpc/services.h"

namespace gpuyard::server {
namespace {

constexpr int kMaxMessageBytes = 256 << 20;
constexpr int kKeepaliveMilliseconds = 60'000;

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Otherwise a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Pings find clients that vanished, and a client may ping a quiet call as often as it likes.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

// No code uses these files' descriptors, so the linker would drop them, and reflection needs them.
void LinkDescriptors() {
  [[maybe_unused]] const void* volatile table = &descriptor_table_gpuyard_2fv1_2fservices_2eproto;
  google::protobuf::LinkMessageReflection<google::rpc::ErrorInfo>();
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
}

class GrpcServer final : public RpcServer {
 public:
  explicit GrpcServer(Core& core) : core_(core) {}

  absl::Status Listen(std::span<const ListenAddress> addresses) {
    LinkDescriptors();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder);
    std::vector<int> ports(addresses.size());
    for (size_t i = 0; i < addresses.size(); ++i) {
      builder.AddListeningPort(addresses[i].Text(), grpc::InsecureServerCredentials(), &ports[i]);
    }
    for (const auto make : {MakeDeviceService, MakeJobService, MakeLeaseService, MakeModelService,
                            MakeStatusService, MakeTensorService}) {
      builder.RegisterService(services_.emplace_back(make(core_)).get());
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr)
      return absl::UnavailableError("gRPC could not listen; its log says why");
    for (const char* name :
         {v1::DeviceService::service_full_name(), v1::JobService::service_full_name(),
          v1::LeaseService::service_full_name(), v1::ModelService::service_full_name(),
          v1::StatusService::service_full_name(), v1::TensorService::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(name, true);
    }
    for (size_t i = 0; i < addresses.size(); ++i) addresses_.push_back(addresses[i].Text(ports[i]));
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

  void Stop() override {
    server_->GetHealthCheckService()->Shutdown();
    core_.loop->Post([this] {
      core_.leases.Shutdown();
      core_.scheduler.Shutdown();
    });
    // Time for the jobs' errors to go out; watches never end by themselves.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  }

 private:
  Core& core_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::string> addresses_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    Core& core, std::span<const ListenAddress> addresses) {
  auto server = std::make_unique<GrpcServer>(core);
  RETURN_IF_ERROR(server->Listen(addresses));
  return server;
}

}  // namespace gpuyard::server
