// The right to use GPUs outside the server. docs/leases.md gives the rules.
//
//   absl::StatusOr<Lease> lease = pool.AcquireLease({.wish = {.count = 2}});
//   if (!lease.ok()) return lease.status();
//   setenv("CUDA_VISIBLE_DEVICES", lease->visible_devices().c_str(), 1);  // Before any CUDA call.
//
// Copies of a handle share the lease. A thread renews it, through any restart of the server, and
// it is released when the last handle goes or this process dies.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "gpuyard/call_options.h"

namespace gpuyard {

namespace internal {
struct Access;
class HeldLease;
}  // namespace internal

// The GPUs that a lease asks for. It gets all of them or none.
struct GpuWish {
  int count = 0;                          // 0 means one, or as many as `devices` names.
  int64_t min_memory_bytes = 0;           // Only GPUs with at least this much memory in all.
  std::string model = {};                 // Only GPUs whose model contains this, in any case.
  std::vector<std::string> devices = {};  // Only these GPUs, as device hints.
  int64_t memory_bytes = 0;               // A share of each GPU. 0 asks for whole ones.
};

struct LeasedGpu {
  std::string name;  // Such as "/device:GPU:1", or in a cluster "/task:2/device:GPU:1".
  std::string uuid;
  std::string model;
};

// Something about a lease that its holder should know.
struct LeaseNotice {
  // "gpu_faulty", "gpu_drained", "intruder", "idle_gpu", "replaced" or "ending"; and from the
  // client, "unreachable" or "lost". Expect more.
  std::string kind;
  std::string message;

  bool operator==(const LeaseNotice&) const = default;
};

// A lease, or a place in the queue, at one moment.
struct LeaseInfo {
  using Time = std::chrono::system_clock::time_point;

  std::string id;
  std::string state;        // "waiting", "held", "ending" (its GPUs are still in use) or "ended".
  std::string state_cause;  // What it waits for, or why it ends.
  std::string owner;
  std::string purpose;
  GpuWish wish;
  std::vector<LeasedGpu> gpus;  // In granted order.
  int queue_position = 0;       // While it waits, from 1.
  int holder_pid = 0;           // 0 if no process holds it.
  Time create_time;
  std::optional<Time> grant_time;
  std::optional<Time> expire_time;
  std::optional<Seconds> heartbeat;  // How often to renew it, if the server cannot see its holder.
  std::vector<LeaseNotice> notices;
};

struct LeaseOptions {
  GpuWish wish = {};
  std::string purpose = {};  // Shown to other users.
  // The longest to wait in the queue. Unset waits for ever, and zero not at all.
  std::optional<Seconds> wait = {};

  // A lease lasts while this process lives, unless one of these two says otherwise. See Detach.
  std::optional<Seconds> duration = {};
  std::optional<int> holder_pid = {};
  // First release the holder's earlier leases with this option whose jobs have ended.
  bool replace_finished = false;
  // Fail with SERVER_NOT_LOCAL unless the server proves to be on this machine. In a cluster,
  // choose among the nodes that do. If unset, it is true for a lease with no `duration`, and one
  // with a duration gets the notice "elsewhere" instead.
  std::optional<bool> same_machine = {};

  // As in CallOptions.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
  // Called when its place in the queue, or what it waits for, changes.
  std::function<void(const LeaseInfo&)> on_wait = {};
  // Called once for each notice, on the lease's thread, where it must not drop the last handle.
  // If unset, notices are warnings of the pool.
  std::function<void(const LeaseNotice&)> on_notice = {};
  // For admins: the user whose lease it is, and to whom its time is counted.
  std::string owner = {};

  // Shown if there is no purpose: whole to the lease's owner and admins, and to other users only
  // as the program's name. The default is this process's.
  std::vector<std::string> command_line = {};
};

// For a lease that is known by its id.
struct LeaseCallOptions {
  std::string key = {};  // Lease::key. The lease's owner and admins need none.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

class Lease {
 public:
  const std::string& id() const;
  // A secret that proves who holds it.
  const std::string& key() const;
  const std::vector<LeasedGpu>& gpus() const;
  // Their UUIDs, joined by commas, for CUDA_VISIBLE_DEVICES.
  std::string visible_devices() const;
  // As of the last renewal, which is seconds ago at most while the server answers.
  LeaseInfo info() const;
  // OK until it is released, or is lost (LEASE_NOT_FOUND) by an admin's act or by expiry.
  absl::Status status() const;

  // The lease also lasts while this process or its descendants live, should its holder die.
  absl::Status Follow(int pid, const CallOptions& options = {}) const;
  // Makes a timed lease end this long from now.
  absl::Status Renew(Seconds duration, const CallOptions& options = {}) const;
  // Releases it now, for every handle. It is safe to repeat.
  absl::Status Release(const CallOptions& options = {}) const;
  // Stops renewing it, and leaves it to last as long as its duration or its holder.
  void Detach() const;

 private:
  friend internal::Access;
  explicit Lease(std::shared_ptr<internal::HeldLease> state) : state_(std::move(state)) {}
  std::shared_ptr<internal::HeldLease> state_;
};

}  // namespace gpuyard
