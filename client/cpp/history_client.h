#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/v1/history.pb.h"

namespace gpuyard::internal {

struct HistoryOptions {
  std::string device;  // A full name. Empty asks for all devices.
  std::optional<Seconds> period;
  int32_t max_steps = 0;
};

// Asks for the devices' past and for jobs' reports. Devices have their full names.
class HistoryClient {
 public:
  explicit HistoryClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<std::vector<v1::DeviceHistory>> Devices(const Call& call,
                                                         const HistoryOptions& options) const;
  absl::StatusOr<v1::JobReport> Report(const Call& call, std::string_view job_id) const;

 private:
  Nodes& nodes_;
};

}  // namespace gpuyard::internal
