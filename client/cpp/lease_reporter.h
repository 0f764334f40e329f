// The calls that `gpuyard lease watch` makes. They are no part of the client's public interface.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "client/cpp/call.h"
#include "common/process_identity.h"
#include "gpuyard/lease.h"

namespace gpuyard::internal {

class Nodes;

// leases.proto explains these two.
struct ProcessReport {
  std::span<const ProcessStatus> processes;
  uint64_t look = 0;
  bool used = false;
  bool last = false;
};

struct ReportAnswer {
  LeaseInfo lease;
  uint64_t look = 0;
  std::optional<LeaseInfo::Time> superseded_time;
};

class LeaseReporter {
 public:
  LeaseReporter(std::string address, std::string id, std::string key)
      : address_(std::move(address)), id_(std::move(id)), key_(std::move(key)) {}

  // It tries only once, since a report soon goes out of date.
  absl::StatusOr<ReportAnswer> Send(const ProcessReport& report, const Call& call);
  absl::Status Release();

 private:
  template <typename Request, typename Response>
  absl::Status SendOnce(const Call& call, Request& request, Response& response);

  const std::string address_;
  const std::string id_;
  const std::string key_;
  std::shared_ptr<Nodes> nodes_;  // Null until the server has answered.
};

// The address of the lease's server, if that has proved to be on this machine.
std::optional<std::string> LocalAddressOf(const Lease& lease);

}  // namespace gpuyard::internal
