// Follows each lease's processes and their use of its cards, and ends the leases that are over.
#pragma once

#include "server/leases/booking_table.h"
#include "server/leases/card_table.h"
#include "server/leases/shell_leases.h"
#include "server/leases/use_monitor.h"

namespace gpuyard::server {

class LeaseMonitor {
 public:
  LeaseMonitor(const LeaseEnv& env, LeaseTable& leases, Poller& poller, const CardTable& cards,
               const ShellLeases& shells, const BookingTable& bookings)
      : env_(env),
        leases_(leases),
        poller_(poller),
        cards_(cards),
        shells_(shells),
        bookings_(bookings) {}

  void Review(const PollRound& round);

 private:
  void FollowProcesses(const PollRound& round);
  void FollowFamily(LeaseRecord& record);
  void Watch(LeaseRecord& record, Clock::duration elapsed);
  void NoteProcessesOnGpus(LeaseRecord& record);

  const LeaseEnv& env_;
  LeaseTable& leases_;
  Poller& poller_;
  const CardTable& cards_;
  const ShellLeases& shells_;
  const BookingTable& bookings_;
  const ProcessTable& table_ = poller_.processes();
  UseMonitor use_{env_, leases_, cards_, table_};
};

}  // namespace gpuyard::server
