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
  // Such as "gpu_faulty", "intruder", "idle_gpu", "booked", "stop" or "ending"; and from the
  // client, "unreachable" or "lost". docs/leases.md lists them. Expect more.
  std::string kind;
  std::string message;

  bool operator==(const LeaseNotice&) const = default;
};

// A lease, a place in the queue, or a booking, at one moment.
struct LeaseInfo {
  using Time = std::chrono::system_clock::time_point;

  std::string id;
  // "waiting", "held", "ending" (its GPUs are still in use), "ended" or "booked".
  std::string state;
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
  std::optional<Time> expected_start_time;  // While it waits, if that is known.
  std::optional<Seconds> time_limit;        // The time limit or duration that it asked for.
  std::optional<Time> start_time;           // Of a booking.
  std::string group;                        // Whose booking it is, if not its owner's alone.
  // These three are unset if the driver does not say.
  std::optional<Seconds> idle_duration;  // Zero while one of its GPUs is in use.
  std::optional<int64_t> peak_memory_bytes;
  std::optional<double> mean_utilization_percent;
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
  // For a lease with no `duration`: it ends this long after its grant, if it has not ended before.
  // That lets it use a gap before a larger request or a booking.
  std::optional<Seconds> time_limit = {};
  // Have Lease::environment name the GPUs by number, for launchers that cannot read UUIDs. It fails
  // with NO_GPU_NUMBERS where no number can be right, as on a machine with MIG.
  bool numbers = false;
};

// Whole GPUs, kept for a user's or a group's leases and jobs from `start` on.
struct BookingOptions {
  GpuWish wish = {};
  LeaseInfo::Time start = {};
  Seconds duration = std::chrono::hours(1);
  std::string purpose = {};  // Shown to other users.
  std::string group = {};    // Its members may use the GPUs too.
  std::string owner = {};    // For admins: the user whose booking it is.
  // As in CallOptions.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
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
  // What a program needs to see only these GPUs, each as "NAME=value": CUDA_VISIBLE_DEVICES and
  // GPUYARD_LEASE_ID. With the option `numbers` the first has numbers, and CUDA_DEVICE_ORDER is
  // set.
  std::vector<std::string> environment() const;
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
