// Leases as others see them. leases.proto says more about each field.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/process_identity.h"
#include "server/base/executor.h"

namespace gpuyard::server {

struct GpuWish {
  int32_t count = 0;
  int64_t min_memory_bytes = 0;
  std::string model;
  std::vector<std::string> devices;
  int64_t memory_bytes = 0;  // The share of each GPU, or 0 for whole ones.

  bool operator==(const GpuWish&) const = default;

  bool exclusive() const { return memory_bytes == 0; }
};

struct LeaseNotice {
  static constexpr std::string_view kGpuFaulty = "gpu_faulty";
  static constexpr std::string_view kGpuDrained = "gpu_drained";
  static constexpr std::string_view kIntruder = "intruder";
  static constexpr std::string_view kIdleGpu = "idle_gpu";
  static constexpr std::string_view kForgotten = "forgotten";
  static constexpr std::string_view kShareOverrun = "share_overrun";
  static constexpr std::string_view kBooked = "booked";
  static constexpr std::string_view kIdleWhileWaiting = "idle_while_waiting";
  static constexpr std::string_view kStopWarning = "stop_warning";
  static constexpr std::string_view kStop = "stop";
  static constexpr std::string_view kReplaced = "replaced";
  static constexpr std::string_view kEnding = "ending";

  std::string_view kind;
  int32_t gpu = -1;  // -1 if it concerns no one GPU.
  std::string message;
};

struct Lease {
  enum class State : uint8_t { kWaiting, kHeld, kEnding, kEnded, kBooked };

  std::string id;
  State state = State::kWaiting;
  std::string cause;  // What it waits for, or why it ends.
  std::string owner;
  std::string purpose;
  std::string command_line;  // It may hold secrets, so show it only through privacy.h.
  GpuWish wish;
  // In granted order, numbered as in the inventory. A split card goes by its first part.
  std::vector<int32_t> gpus;
  int32_t queue_position = 0;
  std::optional<ProcessIdentity> holder;
  WallTime create_time;
  std::optional<WallTime> grant_time;
  std::optional<WallTime> expire_time;
  bool by_heartbeat = false;
  std::vector<LeaseNotice> notices;
  std::optional<Clock::duration> idle_for;
  std::optional<int64_t> peak_memory_bytes;
  std::optional<double> mean_utilization_percent;
  std::optional<WallTime> expected_start_time;
  std::optional<Clock::duration> time_limit;
  // These two are for a booking.
  std::optional<WallTime> start_time;
  std::string group;
  // These two are for its watcher.
  uint64_t look = 0;
  std::optional<WallTime> superseded_time;
};

// Use it only from the executor's actions, and keep no pointer beyond one. `gpu` is numbered as in
// the inventory, and all the parts of a split card give the same answers.
class LeaseView {
 public:
  virtual ~LeaseView() = default;

  // Those that are held or ending, oldest first, and then the queue.
  virtual std::vector<const Lease*> List() const = 0;
  // Those that are held or ending.
  virtual std::vector<const Lease*> LeasesOn(int32_t gpu) const = 0;
  // How many waiting leases could use it.
  virtual int32_t WaitingFor(int32_t gpu) const = 0;
  // Why no lease has a GPU that is in service and that a waiting lease could use, such as "it is
  // kept for ann's request for 4 GPUs". Empty if it has a lease, or if nothing waits for it.
  virtual std::string WhyIdle(int32_t gpu) const = 0;
  // The earliest first.
  virtual std::vector<const Lease*> ListBookings() const = 0;
  // Such as "booked for ann from ...". Empty unless a booking of the GPU is in force.
  virtual std::string BookedCause(int32_t gpu) const = 0;
  // Why the limits file was not taken up. Empty if it was.
  virtual std::string LimitsError() const = 0;
  // The lease under which a process of the latest readings uses the GPU. Null if it has none.
  virtual const Lease* LeaseOf(int32_t gpu, int32_t pid) const = 0;
  // Such as "drained by ann: new fan". Empty while it is in service.
  virtual std::string DrainCause(int32_t gpu) const = 0;

  // `on_change` gets a lease when it becomes kHeld, and when it becomes kEnded. One that left the
  // queue has no grant_time. Those that outlived a restart are in List() from the start.
  virtual void Subscribe(std::function<void(const Lease&)> on_change) = 0;
};

}  // namespace gpuyard::server
