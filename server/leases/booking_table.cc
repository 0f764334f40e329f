#include "server/leases/booking_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "common/status_macros.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

// In the order of the table's columns, as is LoadBookings.
Statement SaveBooking(const Booking& booking) {
  const Lease& lease = booking.lease;
  return {
      "REPLACE INTO bookings VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)",
      {lease.id, booking.request_id, lease.owner, lease.group, lease.purpose,
       absl::StrJoin(booking.uuids, ","), int64_t{lease.wish.count}, lease.wish.min_memory_bytes,
       lease.wish.model, absl::StrJoin(lease.wish.devices, ","), TimeValue(lease.create_time),
       TimeValue(lease.start_time), TimeValue(lease.expire_time)}};
}

Statement ForgetBooking(const std::string& id) {
  return {"DELETE FROM bookings WHERE id = ?", {id}};
}

}  // namespace

absl::StatusOr<std::vector<Booking>> LoadBookings(Database& database) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows,
                   database.Query({"SELECT * FROM bookings ORDER BY create_time"}));
  std::vector<Booking> bookings;
  bookings.reserve(rows.size());
  for (const Row& row : rows) {
    bookings.push_back(
        {.lease = {.id = row.Text(0),
                   .state = Lease::State::kBooked,
                   .owner = row.Text(2),
                   .purpose = row.Text(4),
                   .wish = {.count = static_cast<int32_t>(row.Integer(6)),
                            .min_memory_bytes = row.Integer(7),
                            .model = row.Text(8),
                            .devices = absl::StrSplit(row.Text(9), ',', absl::SkipEmpty())},
                   .create_time = row.Time(10).value_or(WallTime()),
                   .expire_time = row.Time(12).value_or(WallTime()),
                   .start_time = row.Time(11).value_or(WallTime()),
                   .group = row.Text(3)},
         .request_id = row.Text(1),
         .uuids = absl::StrSplit(row.Text(5), ',', absl::SkipEmpty())});
  }
  return bookings;
}

BookingTable::BookingTable(const LeaseEnv& env, std::vector<Booking> stored) : env_(env) {
  for (Booking& booking : stored) Insert(std::move(booking));
}

const Booking* BookingTable::Find(const std::string& id) const {
  const auto found =
      std::ranges::find(bookings_, id, [](const Booking& it) { return it.lease.id; });
  return found == bookings_.end() ? nullptr : &*found;
}

bool BookingTable::MayUse(const Booking& booking, const std::string& user) const {
  return booking.lease.owner == user || env_.limits.IsMember(user, booking.lease.group);
}

const Booking* BookingTable::InForceOn(int card) const {
  const WallTime now = env_.processes.WallNow();
  for (const Booking& booking : bookings_) {
    if (booking.start() > now) break;
    if (booking.end() > now && std::ranges::count(booking.cards, card) > 0) return &booking;
  }
  return nullptr;
}

const Booking* BookingTable::NextAgainst(const LeaseRecord& record) const {
  const WallTime now = env_.processes.WallNow();
  for (const Booking& booking : bookings_) {
    if (booking.end() > now &&
        std::ranges::find_first_of(booking.cards, record.cards) != booking.cards.end() &&
        !MayUse(booking, record.lease.owner)) {
      return &booking;
    }
  }
  return nullptr;
}

void BookingTable::Put(Booking booking, Store::OnWritten on_written) {
  const std::string id = booking.lease.id;
  const bool is_new = Find(id) == nullptr;
  Statement save = SaveBooking(booking);
  Erase(id);
  Insert(std::move(booking));
  if (on_written == nullptr) return env_.store.Write({std::move(save)});
  env_.store.Write({std::move(save)}, [this, id, is_new, on_written = std::move(on_written)](
                                          const absl::Status& status) mutable {
    if (!status.ok() && is_new) Erase(id);
    on_written(status);
  });
}

void BookingTable::Cancel(const std::string& id, Store::OnWritten on_written) {
  env_.store.Write({ForgetBooking(id)}, [this, id, on_written = std::move(on_written)](
                                            const absl::Status& status) mutable {
    if (status.ok()) Erase(id);
    on_written(status);
  });
}

void BookingTable::RemoveEnded() {
  const WallTime now = env_.processes.WallNow();
  bookings_.remove_if([&](const Booking& booking) {
    if (booking.end() <= now) env_.store.Write({ForgetBooking(booking.lease.id)});
    return booking.end() <= now;
  });
}

void BookingTable::Insert(Booking booking) {
  Lease& lease = booking.lease;
  booking.cards.clear();
  lease.gpus.clear();
  for (const std::string& uuid : booking.uuids) {
    const auto card = std::ranges::find(env_.cards, uuid, &Card::uuid);
    if (card == env_.cards.end()) continue;
    booking.cards.push_back(static_cast<int>(card - env_.cards.begin()));
    lease.gpus.push_back(card->devices[0]);
  }
  booking.text =
      absl::StrCat("booked for ", lease.group.empty() ? lease.owner : "the group " + lease.group,
                   " from ", WallTimeText(booking.start()), " to ", WallTimeText(booking.end()),
                   " (booking ", lease.id, ")");
  const auto later = std::ranges::upper_bound(bookings_, booking.start(), {}, &Booking::start);
  bookings_.insert(later, std::move(booking));
}

void BookingTable::Erase(const std::string& id) {
  bookings_.remove_if([&](const Booking& booking) { return booking.lease.id == id; });
}

}  // namespace gpuyard::server
