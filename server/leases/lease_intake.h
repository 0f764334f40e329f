// Checks requests for leases and puts them in the queue, and takes back what a restart has kept.
#pragma once

#include "server/leases/bookings.h"
#include "server/leases/shell_leases.h"

namespace gpuyard::server {

class LeaseIntake {
 public:
  static constexpr size_t kMaxLeasesPerUser = 1000;

  LeaseIntake(const LeaseEnv& env, LeaseTable& leases, const Poller& poller,
              const ShellLeases& shells, const Bookings& bookings)
      : env_(env), leases_(leases), poller_(poller), shells_(shells), bookings_(bookings) {}

  // Fails if no wait could help the request.
  absl::StatusOr<Demand> Check(const LeaseCaller& caller, const LeaseRequest& request) const;
  // A repeat gives the earlier record. A new one takes `id`.
  absl::StatusOr<LeaseRecord*> Admit(const LeaseCaller& caller, LeaseRequest request,
                                     std::string id);
  // It drops a waiting request that can no longer be served.
  void Restore(LeaseRecord stored);

 private:
  absl::StatusOr<LeaseRecord> MakeRecord(const LeaseCaller& caller, LeaseRequest request) const;

  const LeaseEnv& env_;
  LeaseTable& leases_;
  const Poller& poller_;
  const ShellLeases& shells_;
  const Bookings& bookings_;
};

// A process of another boot or PID namespace is hidden.
Processes::Sight LookFor(const LeaseEnv& env, const ProcessIdentity& process);

}  // namespace gpuyard::server
