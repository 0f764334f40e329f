// Decides when to read the GPUs and the machine's processes. Each such reading is a round.
#pragma once

#include "server/leases/lease_table.h"

namespace gpuyard::server {

struct PollRound {
  uint64_t number = 0;
  bool fresh = false;         // It has readings of its own, not just the latest.
  bool scanned = false;       // It has a table of processes of its own.
  Clock::duration elapsed{};  // Since the round before.
};

class Poller {
 public:
  // `on_tick` runs a few times a second while there are leases, even if a round hangs.
  Poller(const LeaseEnv& env, const LeaseTable& leases, Action on_tick,
         std::function<void(const PollRound&)> on_round)
      : env_(env), leases_(leases), on_tick_(std::move(on_tick)), on_round_(std::move(on_round)) {}

  const ProcessTable& processes() const { return table_; }
  uint64_t next_round() const { return next_round_; }
  std::optional<Clock::time_point> last_refresh() const { return last_refresh_; }

  void KeepTicking();
  // Asks for a fresh round that begins after this call.
  void Request(Action afterwards = nullptr);

 private:
  void BeginRound(bool fresh);
  void ScanProcesses();
  void EndRound(bool scanned);

  const LeaseEnv& env_;
  const LeaseTable& leases_;
  Action on_tick_;
  const std::function<void(const PollRound&)> on_round_;
  std::optional<PollRound> round_;
  Clock::time_point round_began_;
  std::vector<Action> afterwards_;
  uint64_t next_round_ = 1;
  std::optional<std::vector<Action>> requested_round_;  // With what is to follow it.
  Clock::time_point last_round_ = env_.executor.Now();
  std::optional<Clock::time_point> last_refresh_;
  bool ticking_ = false;
  bool scanning_ = false;
  ProcessTable table_;
};

}  // namespace gpuyard::server
