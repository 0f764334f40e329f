#pragma once

#include "server/leases/lease.h"
#include "server/store/database.h"

namespace gpuyard::server {

// Cards that are kept for a user's or a group's leases and jobs, for a time.
struct Booking {
  WallTime start() const { return *lease.start_time; }
  WallTime end() const { return *lease.expire_time; }

  Lease lease;  // As others see it.
  std::string request_id;
  std::vector<std::string> uuids;
  // The table derives these two. After a restart the server may lack some of the cards.
  std::vector<int> cards;
  std::string text;  // Completes "it is".
};

absl::StatusOr<std::vector<Booking>> LoadBookings(Database& database);

}  // namespace gpuyard::server
