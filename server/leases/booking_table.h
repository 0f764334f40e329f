// The bookings that there are, and their stored rows.
#pragma once

#include <list>

#include "server/leases/lease_table.h"

namespace gpuyard::server {

class BookingTable {
 public:
  BookingTable(const LeaseEnv& env, std::vector<Booking> stored);

  // The earliest first. Those that have ended stay until RemoveEnded.
  const std::list<Booking>& all() const { return bookings_; }
  const Booking* Find(const std::string& id) const;
  bool MayUse(const Booking& booking, const std::string& user) const;
  // Null if the card has none at this time.
  const Booking* InForceOn(int card) const;
  // The first booking of one of the lease's cards that its owner may not use, and that has not
  // ended. Null if there is none.
  const Booking* NextAgainst(const LeaseRecord& record) const;

  // It replaces the booking that has the same id. If a new one cannot be stored, it is removed.
  void Put(Booking booking, Store::OnWritten on_written = nullptr);
  // The booking stays until its row has gone, since a restart would otherwise bring it back.
  void Cancel(const std::string& id, Store::OnWritten on_written);
  void RemoveEnded();

 private:
  void Insert(Booking booking);
  void Erase(const std::string& id);

  const LeaseEnv& env_;
  std::list<Booking> bookings_;
};

}  // namespace gpuyard::server
