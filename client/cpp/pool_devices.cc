// The calls of a Pool that list and watch devices.

#include <absl/strings/str_cat.h>

#include "client/cpp/messages.h"
#include "client/cpp/nodes.h"
#include "gpuyard/pool.h"

namespace gpuyard {
namespace internal {
namespace {

struct AllDevices {
  v1::ListDevicesResponse message;
  std::vector<std::string> unreachable_nodes;
};

template <typename Message>
DeviceList ToDeviceList(const Message& message,
                        const std::vector<std::string>& unreachable_nodes = {}) {
  DeviceList list{.notes = {message.notes().begin(), message.notes().end()},
                  .unreachable_nodes = unreachable_nodes};
  for (const v1::Device& device : message.devices()) list.devices.push_back(ToDevice(device));
  return list;
}

absl::StatusOr<AllDevices> ListAllDevices(Nodes& nodes, std::string_view type, const Call& call) {
  v1::ListDevicesRequest request;
  request.set_type(type);
  AllDevices all;
  std::vector<ServerInfo> away;
  const auto read = [&](Connection& node, v1::ListDevicesResponse& page) {
    all.message.mutable_devices()->MergeFrom(page.devices());
    for (const std::string& note : page.notes()) {
      std::string text = node.task() ? absl::StrCat(node.FullName(": "), note) : note;
      if (std::ranges::count(all.message.notes(), text) == 0)
        all.message.add_notes(std::move(text));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(nodes.ReadPages<v1::ListDevicesResponse>(call, request, read, &away));
  for (const ServerInfo& node : away) {
    all.unreachable_nodes.push_back(absl::StrCat("/task:", node.task, " at ", node.address));
    all.message.add_notes(all.unreachable_nodes.back() + " is unreachable");
  }
  return all;
}

absl::Status WatchCluster(Nodes& nodes, const std::function<bool(const DeviceList&)>& on_change,
                          const WatchOptions& options, const Call& call) {
  constexpr Seconds kLeastInterval(0.1);
  for (std::optional<std::string> shown;;) {
    ASSIGN_OR_RETURN(const AllDevices all, ListAllDevices(nodes, options.type, call));
    if (std::string bytes = all.message.SerializeAsString(); bytes != shown) {
      if (!on_change(ToDeviceList(all.message, all.unreachable_nodes))) return absl::OkStatus();
      shown = std::move(bytes);
    }
    RETURN_IF_ERROR(call.Sleep(std::max(options.interval, kLeastInterval)));
  }
}

}  // namespace
}  // namespace internal

absl::StatusOr<DeviceList> Pool::Devices(std::string_view type, const CallOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(type, "the device type"));
  ASSIGN_OR_RETURN(const internal::AllDevices all,
                   internal::ListAllDevices(*nodes_, type, internal::Call(options)));
  return internal::ToDeviceList(all.message, all.unreachable_nodes);
}

absl::Status Pool::WatchDevices(const std::function<bool(const DeviceList&)>& on_change,
                                const WatchOptions& options) const {
  RETURN_IF_ERROR(internal::RequireUtf8(options.type, "the device type"));
  const internal::Call call(options.timeout, options.stop);
  if (nodes_->is_cluster()) return internal::WatchCluster(*nodes_, on_change, options, call);
  internal::Connection& server = nodes_->at(0);
  v1::WatchDevicesRequest request;
  request.set_type(options.type);
  internal::SetDuration(options.interval, request.mutable_interval());
  bool watching = true;
  while (watching) {
    RETURN_IF_ERROR(server.Retry(call, [&](const internal::Attempt& attempt) {
      bool heard = false;
      const absl::Status status = server.channel().WatchDevices(
          attempt, request, [&](const v1::WatchDevicesResponse& response) {
            heard = true;
            return watching = on_change(internal::ToDeviceList(response));
          });
      // A watch outlives any number of restarts, so each outage gets its own retries.
      return heard && absl::IsUnavailable(status) ? call.Sleep(internal::Call::kCheckInterval)
                                                  : status;
    }));
  }
  return absl::OkStatus();
}

}  // namespace gpuyard
