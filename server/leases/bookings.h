// Makes bookings, and keeps their cards for those who may use them.
#pragma once

#include "server/leases/snapshot_builder.h"

namespace gpuyard::server {

// leases.proto explains these.
struct BookingRequest {
  std::string request_id;
  GpuWish wish;
  WallTime start;
  Clock::duration duration{};
  std::string purpose;
  std::string group;
};

class Bookings {
 public:
  static constexpr size_t kMaxPerUser = 100;
  static constexpr size_t kMaxInAll = 1000;

  using Answer = std::function<void(absl::StatusOr<Lease>)>;

  // `on_change` runs when a booking has been made or cancelled.
  Bookings(const LeaseEnv& env, LeaseTable& leases, const CardTable& cards, BookingTable& table,
           std::function<void()> on_change)
      : env_(env),
        leases_(leases),
        cards_(cards),
        table_(table),
        on_change_(std::move(on_change)),
        gated_(env.cards.size()) {}

  // A repeat gets the earlier booking. A new one takes `id`.
  void Book(const LeaseCaller& caller, const BookingRequest& request, const std::string& id,
            Answer answer);
  void Cancel(const LeaseCaller& caller, const Booking& booking, Answer answer);
  // Whether a booking that the user may use has the cards that the demand needs.
  bool Covers(const std::string& user, const Demand& demand) const;
  // Drops the bookings that have ended, moves others off cards that are out of service, and tells
  // the scheduler of those in force. It then repeats itself for as long as there are bookings.
  void Maintain();

 private:
  absl::StatusOr<Booking> Prepare(const LeaseCaller& caller, const BookingRequest& request) const;
  std::vector<LeaseNotice> WarningsFor(const Booking& booking) const;
  absl::Status CheckRules(const LeaseCaller& caller, const BookingRequest& request) const;
  absl::Status CheckQuotas(const Booking& booking) const;
  absl::StatusOr<std::vector<int>> Choose(const Booking& booking, const Demand& demand) const;
  void ReplaceLostCards(Booking booking);
  void SyncGates();
  void KeepTicking();

  const LeaseEnv& env_;
  LeaseTable& leases_;
  const CardTable& cards_;
  BookingTable& table_;
  const std::function<void()> on_change_;
  bool ticking_ = false;
  std::vector<GpuSharing::Booked> gated_;  // What the scheduler was last told of each card.
};

}  // namespace gpuyard::server
