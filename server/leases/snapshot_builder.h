#pragma once

#include "server/leases/booking_table.h"
#include "server/leases/card_table.h"

namespace gpuyard::server {

// Makes the snapshot for a choice. That points into the tables, so keep it for one action at most.
class SnapshotBuilder {
 public:
  // As the machine would be without the `ended` leases.
  SnapshotBuilder(const LeaseEnv& env, const LeaseTable& leases, const CardTable& cards,
                  const BookingTable& bookings, std::span<LeaseRecord* const> ended = {});

  void AddWaiter(const LeaseRecord& request, bool leaves_unless_served);
  const Snapshot& snapshot() const { return snapshot_; }

 private:
  int AccountOf(const std::string& user);
  Hold HoldOf(const LeaseRecord& record);

  const LeaseEnv& env_;
  const BookingTable& bookings_;
  Snapshot snapshot_;
  std::vector<const Booking*> booked_;  // Those of the snapshot.
  std::map<std::string, int> accounts_;
  std::map<std::string, int> group_quotas_;
};

// How well two cards are connected, by the driver's readings.
inline auto ClosenessIn(const LeaseEnv& env) {
  return [&env](int a, int b) {
    return env.readings.Closeness(env.cards[a].devices[0], env.cards[b].devices[0]);
  };
}

}  // namespace gpuyard::server
