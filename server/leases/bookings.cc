#include "server/leases/bookings.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/leases/lease_ends.h"
#include "server/leases/lease_limits.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxBookingPurposeBytes = 1024;
// "14:00" is still now at 14:00:59, and two machines' clocks differ a little.
constexpr std::chrono::minutes kLatestBooking{2};
constexpr std::chrono::days kFurthestBooking{5 * 366};

absl::Status BadBooking(std::string_view message) {
  return InvalidArgument("INVALID_REQUEST", message);
}

}  // namespace

void Bookings::Book(const LeaseCaller& caller, const BookingRequest& request, const std::string& id,
                    Answer answer) {
  absl::StatusOr<Booking> booking = Prepare(caller, request);
  if (!booking.ok()) {
    return env_.executor.Post(
        [answer = std::move(answer), status = booking.status()] { answer(status); });
  }
  if (booking->lease.id.empty()) booking->lease.id = id;
  auto on_written = [this, id = booking->lease.id,
                     answer = std::move(answer)](const absl::Status& status) {
    const Booking* stored = table_.Find(id);
    if (!status.ok()) {
      answer(NotStored(status));
    } else if (stored == nullptr) {
      answer(BadBooking("the booking ended before it could be stored"));
    } else {
      LogInfo("GPUs booked", {{"lease", id},
                              {"user", stored->lease.owner},
                              {"gpus", absl::StrJoin(stored->uuids, ",")}});
      Lease lease = stored->lease;
      lease.notices = WarningsFor(*stored);
      answer(std::move(lease));
    }
    Maintain();
    on_change_();
  };
  table_.Put(*std::move(booking), std::move(on_written));
}

void Bookings::Cancel(const LeaseCaller& caller, const Booking& booking, Answer answer) {
  Lease lease = booking.lease;
  if (caller.user != lease.owner && !caller.is_admin) {
    const absl::Status refusal = MakeError(
        absl::StatusCode::kPermissionDenied, "NOT_HOLDER",
        absl::StrCat("booking ", lease.id, " belongs to ", lease.owner, "; ask them or an admin"),
        {{"lease", lease.id}});
    return env_.executor.Post([answer = std::move(answer), refusal] { answer(refusal); });
  }
  if (caller.user != lease.owner)
    LogAdminAction(caller.user, "cancel booking", lease.id, lease.owner);
  lease.cause = absl::StrCat(caller.user, " cancelled it");
  table_.Cancel(booking.lease.id,
                [this, lease, answer = std::move(answer)](const absl::Status& status) {
                  if (!status.ok()) return answer(NotStored(status));
                  answer(leases_.RememberEnded(lease));
                  Maintain();
                  on_change_();
                });
}

std::vector<LeaseNotice> Bookings::WarningsFor(const Booking& booking) const {
  std::vector<LeaseNotice> warnings;
  for (const int card : booking.cards) {
    const Card& gpu = env_.cards[card];
    if (const std::string unfit = cards_.WhyUnfit(card); !unfit.empty()) {
      warnings.push_back(
          {LeaseNotice::kBooked, gpu.devices[0],
           absl::StrCat(gpu.name, " is now ", unfit, ", and no better GPU was free")});
    }
    for (const LeaseRecord* record : leases_.On(card)) {
      if (table_.NextAgainst(*record) != &booking ||
          LatestEndOf(env_, table_, *record) < booking.start() ||
          record->lease.time_limit.has_value()) {
        continue;
      }
      warnings.push_back(
          {LeaseNotice::kBooked, gpu.devices[0],
           absl::StrCat(gpu.name, " is leased to ", record->lease.owner,
                        " with no time limit; that lease now ends when this booking begins")});
    }
  }
  return warnings;
}

// For a repeat it gives the earlier booking, and otherwise one that has no id yet.
absl::StatusOr<Booking> Bookings::Prepare(const LeaseCaller& caller,
                                          const BookingRequest& request) const {
  ASSIGN_OR_RETURN(const Demand demand, ResolveWish(env_.cards, request.wish, env_.no_gpu_cause));
  // Times are stored to the microsecond, and a repeat must match them.
  const WallTime start = std::chrono::floor<std::chrono::microseconds>(request.start);
  Booking booking{
      .lease = {.state = Lease::State::kBooked,
                .owner = caller.user,
                .purpose = Abbreviate(request.purpose, kMaxBookingPurposeBytes),
                .wish = request.wish,
                .create_time = env_.processes.WallNow(),
                .expire_time =
                    EndOf(start, std::chrono::ceil<std::chrono::microseconds>(request.duration)),
                .start_time = start,
                .group = request.group},
      .request_id = request.request_id};
  booking.lease.wish.count = demand.count;
  for (const Booking& earlier : table_.all()) {
    if (request.request_id.empty() || earlier.request_id != request.request_id ||
        earlier.lease.owner != caller.user) {
      continue;
    }
    if (earlier.lease.wish == booking.lease.wish && earlier.start() == booking.start() &&
        earlier.end() == booking.end() && earlier.lease.group == request.group) {
      return earlier;
    }
    return MakeError(absl::StatusCode::kAlreadyExists, "REQUEST_ID_REUSED",
                     absl::StrCat("request id ", Quote(request.request_id), " belongs to booking ",
                                  earlier.lease.id,
                                  ", which asked for other GPUs or another time; "
                                  "give each request an id of its own"),
                     {{"request_id", request.request_id}, {"lease", earlier.lease.id}});
  }
  RETURN_IF_ERROR(CheckRules(caller, request));
  ASSIGN_OR_RETURN(const std::vector<int> cards, Choose(booking, demand));
  if (!caller.is_admin) RETURN_IF_ERROR(CheckQuotas(booking));
  for (const int card : cards) booking.uuids.push_back(env_.cards[card].uuid);
  return booking;
}

absl::Status Bookings::CheckRules(const LeaseCaller& caller, const BookingRequest& request) const {
  const WallTime now = env_.processes.WallNow();
  if (!request.wish.exclusive()) {
    return BadBooking(
        "a booking is of whole GPUs, so give it no share of memory; its leases can take shares");
  }
  const WallTime end = EndOf(request.start, request.duration);
  if (request.start < now - kLatestBooking || end <= now) {
    return BadBooking(absl::StrCat("the booking would begin at ", WallTimeText(request.start),
                                   ", which has passed; it is now ", WallTimeText(now)));
  }
  if (end > now + kFurthestBooking) return BadBooking("a booking must end within five years");
  RETURN_IF_ERROR(CheckLeaseLength(env_, caller.user, request.duration));
  if (!request.group.empty() && !env_.limits.groups.contains(request.group)) {
    return MakeError(absl::StatusCode::kNotFound, "GROUP_NOT_FOUND",
                     absl::StrCat("there is no group ", Quote(request.group),
                                  "; `gpuyard limits` lists the groups, and an admin adds one with "
                                  "the line `group NAME` in the limits file"));
  }
  if (!request.group.empty() && !caller.is_admin &&
      !env_.limits.IsMember(caller.user, request.group)) {
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_IN_GROUP",
                     absl::StrCat(caller.user, " is not in the group ", request.group,
                                  "; ask a member or an admin to book"));
  }
  const auto owner = [](const Booking& booking) -> const std::string& {
    return booking.lease.owner;
  };
  const bool has_most =
      std::cmp_greater_equal(std::ranges::count(table_.all(), caller.user, owner), kMaxPerUser);
  if (!has_most && table_.all().size() < kMaxInAll) return absl::OkStatus();
  return InvalidArgument("LIMIT_EXCEEDED",
                         absl::StrCat(has_most ? caller.user : "the server", " has ",
                                      has_most ? kMaxPerUser : kMaxInAll,
                                      " bookings, which is the limit; cancel some"),
                         {{"limit", "bookings"}});
}

// The bookings that overlap in time must fit each quota together. A group's booking counts in the
// quota of that group, and in its maker's own only if the group has none.
absl::Status Bookings::CheckQuotas(const Booking& booking) const {
  const auto counts_in = [this](const Booking& it, const std::string& user,
                                const Limits::Quota& quota) {
    const auto group = env_.limits.groups.find(it.lease.group);
    if (group != env_.limits.groups.end() && group->second.gpus.has_value()) {
      return quota.group == it.lease.group;
    }
    return quota.group.empty() ? it.lease.owner == user
                               : env_.limits.IsMember(it.lease.owner, quota.group);
  };
  const std::string& user = booking.lease.owner;
  const int64_t gpus = booking.lease.wish.count * kWholeGpu;
  for (const Limits::Quota& quota : env_.limits.QuotasOf(user, env_.options)) {
    if (!counts_in(booking, user, quota)) continue;
    Timeline booked(quota.gpus);
    std::vector<std::string> others;
    for (const Booking& other : table_.all()) {
      if (other.end() <= booking.start() || other.start() >= booking.end() ||
          !counts_in(other, user, quota))
        continue;
      booked.Add(other.start(), other.end(), other.lease.wish.count * kWholeGpu);
      others.push_back(other.lease.id);
    }
    if (booked.FirstWithoutRoom(booking.start(), gpus) >= booking.end()) continue;
    return QuotaExceeded(
        absl::StrCat("a booking of ", GpuCountText(gpus), others.empty() ? "" : " beside ",
                     Abbreviate(absl::StrJoin(others, " and "), 200), " would pass the quota of ",
                     QuotaHolder(user, quota), ", which is ", GpuCountText(quota.gpus), " (",
                     quota.source, "); book fewer, or ask an admin"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> Bookings::Choose(const Booking& booking,
                                                  const Demand& demand) const {
  const SnapshotBuilder builder(env_, leases_, cards_, table_);
  return ChooseBookedCards(
      builder.snapshot(), demand, {booking.start(), booking.end()},
      [&](const Account& account) { return table_.MayUse(booking, account.user); },
      ClosenessIn(env_));
}

bool Bookings::Covers(const std::string& user, const Demand& demand) const {
  return std::ranges::any_of(table_.all(), [&](const Booking& booking) {
    const auto is_booked = [&](int card) { return std::ranges::count(booking.cards, card) > 0; };
    return table_.MayUse(booking, user) &&
           std::ranges::count_if(demand.cards, is_booked) >= demand.count;
  });
}

void Bookings::Maintain() {
  table_.RemoveEnded();
  // A card that is out of service now may well be back by the time of a distant booking.
  const WallTime soon = EndOf(env_.processes.WallNow(), env_.options.booking_notice);
  std::vector<Booking> hit;
  for (const Booking& booking : table_.all()) {
    if (booking.start() > soon) break;
    if (booking.cards.size() < booking.uuids.size() || !booking.lease.cause.empty() ||
        std::ranges::any_of(booking.cards,
                            [this](int card) { return !cards_.WhyOutOfService(card).empty(); })) {
      hit.push_back(booking);
    }
  }
  for (Booking& booking : hit) ReplaceLostCards(std::move(booking));
  SyncGates();
  KeepTicking();
}

void Bookings::KeepTicking() {
  if (table_.all().empty() || std::exchange(ticking_, true)) return;
  const WallTime now = env_.processes.WallNow();
  Clock::duration pause = std::chrono::seconds(1);
  for (const Booking& booking : table_.all()) {
    pause = std::min<Clock::duration>(
        pause, (booking.start() > now ? booking.start() : booking.end()) - now);
  }
  env_.executor.PostAfter(pause, [this, pause] {
    ticking_ = false;
    // A booked card that no lease uses still counts as its booker's use.
    for (int card = 0; card < std::ssize(env_.cards); ++card) {
      const Booking* booking = table_.InForceOn(card);
      if (booking != nullptr && leases_.On(card).empty())
        leases_.AddUse(booking->lease.owner, ToSeconds(pause));
    }
    Maintain();
  });
}

void Bookings::ReplaceLostCards(Booking booking) {
  const auto is_out = [this](int card) { return !cards_.WhyOutOfService(card).empty(); };
  GpuWish wish = booking.lease.wish;
  wish.count = 1;
  Demand spare = ResolveWish(env_.cards, wish, "").value_or(Demand());
  std::erase_if(spare.cards, is_out);
  std::string cause;
  bool moved = false;
  for (std::string& uuid : booking.uuids) {
    const auto card = std::ranges::find(env_.cards, uuid, &Card::uuid);
    const std::string why =
        card == env_.cards.end()
            ? "gone"
            : cards_.WhyOutOfService(static_cast<int>(card - env_.cards.begin()));
    if (why.empty()) continue;
    const absl::StatusOr<std::vector<int>> other = Choose(booking, spare);
    if (!other.ok()) {
      cause = absl::StrCat(card == env_.cards.end() ? uuid : card->name, " is ", why,
                           ", and no other GPU is free to take its place");
      continue;
    }
    std::erase(spare.cards, other->front());
    uuid = env_.cards[other->front()].uuid;
    LogInfo("booking moved", {{"lease", booking.lease.id}, {"to", uuid}, {"cause", why}});
    moved = true;
  }
  if (std::exchange(booking.lease.cause, cause) != cause || moved) table_.Put(std::move(booking));
}

void Bookings::SyncGates() {
  for (int card = 0; card < std::ssize(env_.cards); ++card) {
    GpuSharing::Booked booked;
    if (const Booking* booking = table_.InForceOn(card)) {
      const auto group = env_.limits.groups.find(booking->lease.group);
      if (group != env_.limits.groups.end()) booked.users = group->second.members;
      booked.users.insert(booking->lease.owner);
      booked.cause = booking->text;
    }
    if (booked == gated_[card]) continue;
    gated_[card] = booked;
    for (const int32_t device : env_.cards[card].devices) env_.sharing.SetBooked(device, booked);
  }
}

}  // namespace gpuyard::server
