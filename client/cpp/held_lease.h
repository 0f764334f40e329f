#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "client/cpp/call.h"
#include "client/cpp/gpu_numbers.h"
#include "gpuyard/lease.h"
#include "gpuyard/v1/leases.pb.h"

namespace gpuyard::internal {

class Connection;

// What the handles of a granted lease share. Thread-safe.
class HeldLease {
 public:
  HeldLease(std::shared_ptr<Connection> connection, const v1::Lease& grant, bool is_here);
  // Releases the lease, unless it is detached or has ended.
  ~HeldLease();

  const LeaseInfo& grant() const { return grant_; }
  const std::string& key() const { return key_; }
  // Empty unless the server had proved to be on this machine when it granted the lease.
  const std::optional<std::string>& local_address() const { return local_address_; }
  // As the server last told it.
  v1::Lease latest() const;
  absl::Status status() const;

  // Has `environment` name the GPUs by number. Call it before the lease is shared.
  absl::Status UseNumbers(GpuNumbers numbers);
  const std::optional<GpuNumbers>& numbers() const { return numbers_; }
  const std::vector<std::string>& numbered_variables() const { return numbered_variables_; }
  std::vector<std::string> uuids() const;

  // Starts the thread that renews the lease and passes on its notices, after `first`.
  void Keep(std::function<void(const LeaseNotice&)> on_notice,
            const std::optional<LeaseNotice>& first);
  // Fills in the id and the key. Fails with LEASE_NOT_FOUND unless the lease is still held.
  absl::Status Renew(const Call& call, v1::RenewLeaseRequest request = {});
  absl::Status Release(const Call& call);
  void Detach();

 private:
  void Work();
  void Tell(const LeaseNotice& notice);

  const std::shared_ptr<Connection> connection_;
  const LeaseInfo grant_;
  const std::string key_;
  const std::optional<std::string> local_address_;
  std::optional<GpuNumbers> numbers_;
  std::vector<std::string> numbered_variables_;
  std::stop_source done_;  // Ends the thread.

  mutable std::mutex mutex_;  // Guards the next three.
  v1::Lease latest_;
  absl::Status status_;
  bool must_release_ = true;

  std::function<void(const LeaseNotice&)> on_notice_;
  std::vector<LeaseNotice> told_;
  std::jthread thread_;
};

}  // namespace gpuyard::internal
