#include "client/cpp/device_client.h"

#include <absl/strings/str_cat.h>

#include "client/cpp/messages.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {

DeviceList ToDeviceList(const AllDevices& all) {
  DeviceList list{.notes = {all.message.notes().begin(), all.message.notes().end()},
                  .unreachable_nodes = all.unreachable_nodes};
  for (const v1::Device& device : all.message.devices()) list.devices.push_back(ToDevice(device));
  return list;
}

absl::StatusOr<AllDevices> DeviceClient::List(const Call& call, std::string_view type) const {
  RETURN_IF_ERROR(RequireUtf8(type, "the device type"));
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
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListDevicesResponse>(call, request, read, &away));
  for (const ServerInfo& node : away) {
    all.unreachable_nodes.push_back(absl::StrCat("/task:", node.task, " at ", node.address));
    all.message.add_notes(all.unreachable_nodes.back() + " is unreachable");
  }
  return all;
}

absl::Status DeviceClient::Watch(const Call& call, std::string_view type, Seconds interval,
                                 OnChange on_change) const {
  if (nodes_.is_cluster()) return WatchCluster(call, type, interval, on_change);
  RETURN_IF_ERROR(RequireUtf8(type, "the device type"));
  Connection& server = nodes_.at(0);
  v1::WatchDevicesRequest request;
  request.set_type(type);
  SetDuration(interval, request.mutable_interval());
  bool watching = true;
  while (watching) {
    RETURN_IF_ERROR(server.Retry(call, [&](const Attempt& attempt) {
      bool heard = false;
      absl::Status status =
          server.channel().WatchDevices(attempt, request, [&](v1::WatchDevicesResponse& response) {
            heard = true;
            AllDevices all;
            all.message.mutable_devices()->Swap(response.mutable_devices());
            all.message.mutable_notes()->Swap(response.mutable_notes());
            return watching = on_change(all);
          });
      if (!heard) return status;
      // A watch outlives any number of restarts, so each outage gets its own retries.
      return absl::IsUnavailable(status)
                 ? call.Sleep(Call::kCheckInterval, "the server to come back")
                 : WaitingFor(status, "the devices to change");
    }));
  }
  return absl::OkStatus();
}

absl::Status DeviceClient::WatchCluster(const Call& call, std::string_view type, Seconds interval,
                                        OnChange on_change) const {
  constexpr Seconds kLeastInterval(0.1);
  for (std::optional<std::string> shown;;) {
    ASSIGN_OR_RETURN(const AllDevices all, List(call, type));
    if (std::string bytes = all.message.SerializeAsString(); bytes != shown) {
      if (!on_change(all)) return absl::OkStatus();
      shown = std::move(bytes);
    }
    RETURN_IF_ERROR(call.Sleep(std::max(interval, kLeastInterval), "the devices to change"));
  }
}

absl::StatusOr<v1::Device> DeviceClient::Drain(const Call& call, std::string_view device,
                                               std::string_view reason) const {
  RETURN_IF_ERROR(RequireUtf8(reason, "the reason for a drain"));
  ASSIGN_OR_RETURN(Connection* const node, NodeOf(device));
  v1::DrainDeviceRequest request;
  request.set_device(device);
  request.set_reason(reason);
  v1::DrainDeviceResponse response;
  RETURN_IF_ERROR(node->Send(call, request, &response));
  return response.device();
}

absl::StatusOr<v1::Device> DeviceClient::Undrain(const Call& call, std::string_view device) const {
  ASSIGN_OR_RETURN(Connection* const node, NodeOf(device));
  v1::UndrainDeviceRequest request;
  request.set_device(device);
  v1::UndrainDeviceResponse response;
  RETURN_IF_ERROR(node->Send(call, request, &response));
  return response.device();
}

absl::StatusOr<Connection*> DeviceClient::NodeOf(std::string_view device) const {
  RETURN_IF_ERROR(RequireUtf8(device, "a device hint"));
  Task task;
  RETURN_IF_ERROR(nodes_.FollowHint(device, task));
  if (nodes_.is_cluster() && !task.has_value()) {
    return InvalidArgument("INVALID_DEVICE", "in a cluster, name the node too, as in /task:0/gpu:1",
                           {{"device", std::string(device)}});
  }
  return &nodes_.at(task.value_or(0));
}

}  // namespace gpuyard::internal
