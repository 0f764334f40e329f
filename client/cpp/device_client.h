#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/device.h"

namespace gpuyard::internal {

struct AllDevices {
  v1::ListDevicesResponse message;
  std::vector<std::string> unreachable_nodes = {};
};

DeviceList ToDeviceList(const AllDevices& all);

// Lists, watches and drains the devices of all nodes.
class DeviceClient {
 public:
  using OnChange = absl::FunctionRef<bool(const AllDevices&)>;

  explicit DeviceClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<AllDevices> List(const Call& call, std::string_view type) const;
  // Calls `on_change` at once and after each change, until it returns false.
  absl::Status Watch(const Call& call, std::string_view type, Seconds interval,
                     OnChange on_change) const;
  absl::StatusOr<v1::Device> Drain(const Call& call, std::string_view device,
                                   std::string_view reason) const;
  absl::StatusOr<v1::Device> Undrain(const Call& call, std::string_view device) const;

 private:
  absl::Status WatchCluster(const Call& call, std::string_view type, Seconds interval,
                            OnChange on_change) const;
  absl::StatusOr<Connection*> NodeOf(std::string_view device) const;

  Nodes& nodes_;
};

}  // namespace gpuyard::internal
