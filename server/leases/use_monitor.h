// Measures how each lease uses its cards, and gives it notices of faults and of waste.
#pragma once

#include <map>

#include "server/leases/card_table.h"

namespace gpuyard::server {

class UseMonitor {
 public:
  UseMonitor(const LeaseEnv& env, const LeaseTable& leases, const CardTable& cards,
             const ProcessTable& table)
      : env_(env), leases_(leases), cards_(cards), table_(table) {}

  // Call it before a round's calls of Watch.
  void BeginRound();
  // Adds to the lease's notices, and sets its idle time, peak memory and mean load.
  void Watch(LeaseRecord& record, Clock::duration elapsed);

 private:
  using Time = Clock::time_point;

  // One unbroken stretch of a kind of waste. Clients show each new text of a notice, so the texts
  // stay as they first were.
  struct Episode {
    std::string message;
    Time began;
    std::string warning;  // Of the stop, if the policy has one.
  };

  struct CardUse {
    std::optional<Time> idle_since;
    std::optional<Time> overrun_since;
    std::optional<Episode> overrun;
  };

  struct LeaseUse {
    std::map<int, CardUse> cards;
    // The CPU's load is judged over windows of time.
    std::optional<Time> window_start;
    double cpu_seconds_at_start = 0;
    std::optional<Time> last_busy_window;  // The start of the last whole one, if it was busy.
    std::optional<Time> cpu_quiet_since;
    double load_sum = 0;  // Percent times seconds.
    double load_seconds = 0;
    std::optional<Episode> forgotten;
    std::optional<Episode> idle_while_waiting;
  };

  void ReportTrouble(LeaseRecord& record, int card) const;
  void Measure(LeaseRecord& record, LeaseUse& use, Clock::duration elapsed) const;
  void MeasureCpu(const LeaseRecord& record, LeaseUse& use) const;
  void FindIdleGpus(LeaseRecord& record, LeaseUse& use) const;
  void FindForgotten(LeaseRecord& record, LeaseUse& use) const;
  void FindOverrun(LeaseRecord& record, int card, CardUse& use) const;
  void WarnOfStop(LeaseRecord& record, Episode& episode, std::optional<Clock::duration> delay,
                  std::string_view remedy) const;
  bool IsTraced(const LeaseRecord& record, const GpuProcess& process) const;
  bool HasLasted(std::optional<Time> since, Clock::duration usual) const;
  Clock::duration Patience(Clock::duration usual) const;

  const LeaseEnv& env_;
  const LeaseTable& leases_;
  const CardTable& cards_;
  const ProcessTable& table_;
  std::map<uint64_t, LeaseUse> uses_;  // By the lease's number.
  std::map<int, Time> wanted_since_;   // The cards that a waiting lease could use.
};

}  // namespace gpuyard::server
