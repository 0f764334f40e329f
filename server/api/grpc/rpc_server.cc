#include "server/api/grpc/rpc_server.h"

#include <absl/strings/str_replace.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <sys/stat.h>

#include "common/status_macros.h"
#include "error_info.pb.h"
#include "health.pb.h"
#include "server/api/grpc/services.h"
#include "server/api/grpc/tls.h"
#include "server/api/health.h"

namespace gpuyard::server {
namespace {

constexpr int kMaxMessageBytes = 256 << 20;
constexpr int kMaxHealthBytes = 4096;
constexpr size_t kTransportBytes = size_t{4} << 30;
constexpr int kKeepaliveMilliseconds = 60'000;

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Bounds the messages that are on their way in, which no handler has seen yet.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kTransportBytes));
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

// gRPC reads an address as a URI.
std::string GrpcTarget(const ListenAddress& address) {
  if (!address.host.empty()) return address.Text();
  return absl::StrReplaceAll(address.Text(), {{"%", "%25"}, {"#", "%23"}, {"?", "%3F"}});
}

// Like a loopback port, a socket is for every local user. Its folder's mode can narrow that.
absl::Status OpenSocketToAll(const ListenAddress& address) {
  if (!address.host.empty() || chmod(address.port_or_path.c_str(), 0666) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot let other users connect to " + address.Text());
}

// No code uses these files' descriptors, so the linker would drop them, and reflection needs them.
void LinkDescriptors() {
  [[maybe_unused]] const void* volatile table = &descriptor_table_gpuyard_2fv1_2fservices_2eproto;
  google::protobuf::LinkMessageReflection<google::rpc::ErrorInfo>();
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
}

class GrpcServer final : public RpcServer {
 public:
  explicit GrpcServer(const Parts& parts) : parts_(parts) {}

  absl::Status Listen(std::span<const ListenAddress> addresses) {
    std::shared_ptr<grpc::ServerCredentials> tls;
    if (parts_.authenticator.options().has_tls) {
      ASSIGN_OR_RETURN(tls, LoadTls(parts_.authenticator.options().folder));
    }
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder);
    // proto/bounded_parsing.h does it, within limits.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    std::vector<int> ports(addresses.size());
    for (size_t i = 0; i < addresses.size(); ++i) {
      builder.AddListeningPort(GrpcTarget(addresses[i]),
                               addresses[i].tls ? tls : grpc::InsecureServerCredentials(),
                               &ports[i]);
    }
    for (const auto make :
         {MakeCommandService, MakeDetachedJobService, MakeDeviceService, MakeHistoryService,
          MakeInferenceService, MakeJobService, MakeLeaseService, MakeModelService,
          MakeStatusService, MakeTensorService}) {
      builder.RegisterService(services_.emplace_back(make(parts_)).get());
    }
    RETURN_IF_ERROR(Build(builder));
    for (const ListenAddress& address : addresses) RETURN_IF_ERROR(OpenSocketToAll(address));
    for (size_t i = 0; i < addresses.size(); ++i) addresses_.push_back(addresses[i].Text(ports[i]));
    return absl::OkStatus();
  }

  absl::Status ListenForHealth(const ListenAddress& address) {
    grpc::ServerBuilder builder;
    Configure(builder);
    builder.SetMaxReceiveMessageSize(kMaxHealthBytes);
    int port = 0;
    builder.AddListeningPort(GrpcTarget(address), grpc::InsecureServerCredentials(), &port);
    // gRPC starts no server that has no service besides its own.
    builder.RegisterCallbackGenericService(&nothing_else_);
    RETURN_IF_ERROR(Build(builder));
    RETURN_IF_ERROR(OpenSocketToAll(address));
    health_address_ = address.Text(port);
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }
  const std::string& health_address() const override { return health_address_; }

  void UpdateHealth() override {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, serving] : CheckHealth(parts_)) SetHealth(name, serving);
  }

  void ReportStuck() override {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, serving] : health_) SetHealth(name, false);
  }

  void Stop() override {
    // Time for the jobs' errors to go out; watches never end by themselves.
    const auto deadline = std::chrono::system_clock::now() + std::chrono::milliseconds(100);
    for (const std::unique_ptr<grpc::Server>& server : servers_) server->Shutdown(deadline);
  }

 private:
  absl::Status Build(grpc::ServerBuilder& builder) {
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (server == nullptr) return absl::UnavailableError("gRPC could not listen; its log says why");
    servers_.push_back(std::move(server));
    return absl::OkStatus();
  }

  // Only changes are set, since each is sent to every watcher.
  void SetHealth(const std::string& name, bool serving) {
    const auto [entry, is_new] = health_.try_emplace(name, serving);
    if (std::exchange(entry->second, serving) == serving && !is_new) return;
    for (const std::unique_ptr<grpc::Server>& server : servers_) {
      server->GetHealthCheckService()->SetServingStatus(name, serving);
    }
  }

  const Parts& parts_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  grpc::CallbackGenericService nothing_else_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::vector<std::string> addresses_;
  std::string health_address_;
  std::mutex mutex_;
  std::map<std::string, bool> health_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const Parts& parts, std::span<const ListenAddress> addresses,
    const std::optional<ListenAddress>& health) {
  LinkDescriptors();
  grpc::EnableDefaultHealthCheckService(true);
  auto server = std::make_unique<GrpcServer>(parts);
  if (health.has_value()) RETURN_IF_ERROR(server->ListenForHealth(*health));
  RETURN_IF_ERROR(server->Listen(addresses));
  return server;
}

}  // namespace gpuyard::server
