#pragma once

#include "client/cpp/gpu_numbers.h"
#include "client/cpp/nodes.h"
#include "gpuyard/lease.h"

namespace gpuyard::internal {

// The server ends a lease's `wait`, and says why. One that takes this much longer is silent.
inline constexpr Seconds kLeaseWaitGrace(2);

// Gets leases, and finds any lease by its id. GPUs have their full names.
class LeaseClient {
 public:
  explicit LeaseClient(Nodes& nodes) : nodes_(nodes) {}

  absl::StatusOr<Lease> Acquire(const Call& whole, const LeaseOptions& options) const;
  absl::StatusOr<v1::Lease> Book(const Call& call, const BookingOptions& options) const;
  // Those of this machine's server.
  absl::StatusOr<GpuNumbers> Numbers(const Call& call) const;
  absl::StatusOr<std::vector<v1::Lease>> List(const Call& call) const;
  absl::StatusOr<v1::Lease> Renew(const Call& call, std::string_view id, std::string_view key,
                                  std::optional<Seconds> duration) const;
  absl::StatusOr<v1::Lease> Release(const Call& call, std::string_view id,
                                    std::string_view key) const;

 private:
  template <typename Response, typename Request>
  absl::StatusOr<v1::Lease> Send(const Call& call, Request request, std::string_view id,
                                 std::string_view key) const;

  Nodes& nodes_;
};

}  // namespace gpuyard::internal
