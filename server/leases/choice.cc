#include "server/leases/choice.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/leases/calendar.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMostCausesShown = 8;
constexpr size_t kLongestRepeatedCause = 50;
// These bound the work for a long queue. Those further back are planned as they move up.
constexpr int kMostPlans = 64;
constexpr int kMostPlansInQuota = 16;
// A shorter gap is not worth a mention.
constexpr std::chrono::seconds kUsefulGap{2};
// More than all the other burdens of a set.
constexpr int kLastResort = 1000;

// Says what is in the way on each card.
class Causes {
 public:
  void Add(const CardState& card, const std::string& obstacle) {
    if (++count_ > kMostCausesShown + 1) return;
    const bool repeats = std::exchange(last_, obstacle) == obstacle;
    if (count_ > 1) text_ += "; ";
    if (count_ > kMostCausesShown) {
      text_ += "...";
    } else if (repeats && obstacle.size() > kLongestRepeatedCause) {
      absl::StrAppend(&text_, "so is ", card.name);
    } else {
      absl::StrAppend(&text_, card.name, " is ", obstacle);
    }
  }
  const std::string& text() const { return text_; }

 private:
  size_t count_ = 0;
  std::string last_;
  std::string text_;
};

class Chooser {
 public:
  Chooser(const Snapshot& snapshot, Closeness closeness)
      : snapshot_(snapshot),
        closeness_(closeness),
        cards_(snapshot.cards),
        plans_(snapshot),
        estimates_(snapshot),
        plans_in_quota_(snapshot.quotas.size()),
        decision_{std::vector<CardChoice>(snapshot.queue.size()),
                  std::vector<std::string>(snapshot.cards.size())} {}

  Decision Decide() && {
    ServeBookers();
    ForEachWaiting([this](const Waiter& waiter, CardChoice& choice) { Serve(waiter, choice); });
    int estimated = 0;
    ForEachWaiting([&](const Waiter& waiter, CardChoice& choice) {
      if (++estimated <= kMostPlans) Estimate(waiter, choice);
      ExplainIdleCards(waiter, choice);
    });
    return std::move(decision_);
  }

 private:
  void ForEachWaiting(absl::FunctionRef<void(const Waiter&, CardChoice&)> action) {
    for (size_t i = 0; i < snapshot_.queue.size(); ++i) {
      if (decision_.choices[i].cards.empty()) action(snapshot_.queue[i], decision_.choices[i]);
    }
  }

  // The quotas were checked when the booking was made.
  void ServeBookers() {
    std::vector<bool> kept(cards_.size());
    ForEachWaiting([&](const Waiter& waiter, CardChoice& choice) {
      std::vector<int> booked;
      std::vector<Offer> offers;
      for (const int card : waiter.demand->cards) {
        if (!plans_.HasOwnBooking(card, waiter, snapshot_.now) || !cards_[card].unfit.empty() ||
            !plans_.StayOn(card, waiter, snapshot_.now).allowed) {
          continue;
        }
        booked.push_back(card);
        if (!kept[card] && Obstacle(card, waiter).empty()) offers.push_back(OfferOf(card, waiter));
      }
      if (std::ssize(offers) >= waiter.demand->count) {
        Start(waiter, std::move(offers), choice);
      } else if (std::ssize(booked) >= waiter.demand->count && !waiter.leaves_unless_served) {
        for (const int card : booked) kept[card] = true;
      }
    });
  }

  void Serve(const Waiter& waiter, CardChoice& choice) {
    const std::span<const int> quotas = plans_.QuotasOf(waiter);
    if (const size_t passed = plans_.QuotasWithRoom(waiter); passed < quotas.size()) {
      choice.over_quota = true;
      choice.cause = QuotaCause(snapshot_.quotas[quotas[passed]], waiter);
      // It keeps no card, and no part of a later quota, since it could not use them.
      return KeepQuotas(waiter, quotas.first(passed + 1));
    }
    std::vector<Offer> offers;
    Causes causes;
    bool gap_is_free = false;
    for (const int card : waiter.demand->cards) {
      const std::string obstacle = Obstacle(card, waiter);
      if (obstacle.empty()) {
        offers.push_back(OfferOf(card, waiter));
        continue;
      }
      causes.Add(cards_[card], obstacle);
      gap_is_free = gap_is_free || HasGap(card, waiter);
    }
    if (std::ssize(offers) >= waiter.demand->count) return Start(waiter, std::move(offers), choice);
    choice.cause = causes.text();
    if (gap_is_free) choice.cause += "; a time limit (--for) that ends sooner would fit in the gap";
    if (!waiter.leaves_unless_served && ++plans_made_ <= kMostPlans) KeepCards(waiter);
  }

  // Completes "it is". Empty if the request can have the card now.
  std::string Obstacle(int place, const Waiter& waiter) {
    const CardState& card = cards_[place];
    const int64_t share = waiter.demand->share_bytes;
    if (!card.unfit.empty()) return card.unfit;
    const Calendar::Stay stay = plans_.StayOn(place, waiter, snapshot_.now);
    if (!stay.allowed && stay.end <= snapshot_.now) return std::string(stay.booking->text);
    if (card.exclusive || (share == 0 && card.shared_bytes > 0)) return card.taken;
    const int64_t left = std::max<int64_t>(0, card.shareable_bytes - card.shared_bytes);
    if (share > left) return absl::StrCat("down to ", BytesText(left), " to share");
    const WallTime room_until = plans_.RoomUntil(place, waiter);
    if (room_until >= stay.end) return stay.allowed ? "" : std::string(stay.booking->text);
    if (room_until < snapshot_.now + kUsefulGap) return "kept for a lease ahead in the queue";
    std::string& text = kept_texts_[room_until];
    if (text.empty()) text = "kept for a lease ahead in the queue from " + WallTimeText(room_until);
    return text;
  }

  bool HasGap(int card, const Waiter& waiter) const {
    return cards_[card].unfit.empty() &&
           std::min(plans_.RoomUntil(card, waiter),
                    plans_.StayOn(card, waiter, snapshot_.now).end) >= snapshot_.now + kUsefulGap;
  }

  Offer OfferOf(int place, const Waiter& waiter) const {
    const CardState& card = cards_[place];
    // Shares keep together, which leaves whole cards for those who need them.
    const int burden = card.burden + (card.shared_bytes > 0 ? 0 : CardState::kDoubtful);
    if (plans_.StayOn(place, waiter, snapshot_.now).booking != nullptr) {
      return {place, kLastResort + 2 * burden};
    }
    // A request that fits a gap takes it, which leaves open-ended cards for those who need them.
    const bool is_gap = waiter.time_limit.has_value() &&
                        (!card.bookings.empty() || plans_.RoomUntil(place, waiter) != kNever);
    return {place, 2 * burden + (is_gap ? 0 : 1)};
  }

  void Start(const Waiter& waiter, std::vector<Offer> offers, CardChoice& choice) {
    choice.cards = PickCards(std::move(offers), *waiter.demand, closeness_);
    for (const int card : choice.cards) {
      const WallTime room_until = plans_.RoomUntil(card, waiter);
      if (room_until < choice.gap_end.value_or(kNever)) choice.gap_end = room_until;
      cards_[card].taken = "going to a lease ahead in the queue";
      cards_[card].exclusive = waiter.demand->share_bytes == 0;
      cards_[card].shared_bytes += waiter.demand->share_bytes;
    }
    const Calendar::Slot slot{snapshot_.now, choice.cards};
    plans_.Reserve(slot, waiter);
    estimates_.Reserve(slot, waiter);
  }

  void KeepCards(const Waiter& waiter) {
    const WallTime soonest = plans_.Earliest(waiter, Calendar::kShortest).start;
    if (soonest == kNever) return;
    const Calendar::Slot sure = plans_.Earliest(waiter, Calendar::kLongest);
    if (sure.start == soonest) return plans_.Reserve(sure, waiter);
    // It is open which cards will come free first, so it keeps all that it could use.
    for (const int card : waiter.demand->cards) {
      const WallTime start = plans_.EarliestOn(card, waiter, soonest, Calendar::kShortest);
      plans_.ReserveCard(card, waiter, start, /*certain=*/false);
    }
    for (const int quota : plans_.QuotasOf(waiter)) {
      plans_.ReserveQuota(quota, waiter, soonest, /*certain=*/false);
    }
  }

  void KeepQuotas(const Waiter& waiter, std::span<const int> quotas) {
    if (waiter.leaves_unless_served || ++plans_in_quota_[quotas.back()] > kMostPlansInQuota) return;
    WallTime soonest = snapshot_.now;
    WallTime sure = snapshot_.now;
    for (const int quota : quotas) {
      soonest = plans_.EarliestIn(quota, waiter, soonest, Calendar::kShortest);
      sure = plans_.EarliestIn(quota, waiter, sure, Calendar::kLongest);
    }
    for (const int quota : quotas) plans_.ReserveQuota(quota, waiter, soonest, sure == soonest);
  }

  std::string QuotaCause(const QuotaState& quota, const Waiter& waiter) const {
    const std::string limit = absl::StrCat(GpuCountText(quota.limit), " (", quota.source, ")");
    if (waiter.gpus > quota.limit) {
      return absl::StrCat("the quota of ", quota.holder, " is only ", limit);
    }
    return absl::StrCat("the quota of ", quota.holder, ", ", limit,
                        ", is taken by leases that are held or are ahead in the queue");
  }

  void Estimate(const Waiter& waiter, CardChoice& choice) {
    if (waiter.leaves_unless_served) return;
    const Calendar::Slot slot = estimates_.Earliest(waiter, Calendar::kLongest);
    if (slot.start != kNever) {
      // If it would fit now, it waits for a request whose own start is unknown.
      if (slot.start > snapshot_.now) choice.expected_start = slot.start;
      return estimates_.Reserve(slot, waiter);
    }
    const WallTime soonest = estimates_.Earliest(waiter, Calendar::kShortest).start;
    if (soonest == kNever || choice.over_quota) return;
    for (const int card : waiter.demand->cards) {
      const WallTime start = estimates_.EarliestOn(card, waiter, soonest, Calendar::kShortest);
      estimates_.ReserveCard(card, waiter, start, /*certain=*/false);
    }
  }

  // The first request that could use a free card explains it. A quota is the last explanation.
  void ExplainIdleCards(const Waiter& waiter, const CardChoice& choice) {
    for (const int place : waiter.demand->cards) {
      const CardState& card = cards_[place];
      if (!card.unfit.empty() || card.exclusive || card.shared_bytes > 0) continue;
      std::string& why = decision_.why_idle[place];
      if (choice.over_quota) {
        if (why.empty())
          why = absl::StrCat("the requests that could use it wait, since ", choice.cause);
        continue;
      }
      if (!explained_.insert(place).second) continue;
      const Calendar::Stay stay = plans_.StayOn(place, waiter, snapshot_.now);
      if (!stay.allowed) {
        why = absl::StrCat(
            "it is ", stay.booking->text,
            stay.end > snapshot_.now ? ", and no waiting request fits in before that" : "");
        continue;
      }
      why = absl::StrCat("it is kept for ", snapshot_.accounts[waiter.account].user,
                         "'s request for ", GpuCountText(waiter.demand->count * kWholeGpu),
                         ", which ",
                         choice.expected_start.has_value()
                             ? "should start by " + WallTimeText(*choice.expected_start)
                             : "has no known start",
                         " (", choice.cause, ")");
    }
  }

  const Snapshot& snapshot_;
  const Closeness closeness_;
  std::vector<CardState> cards_;  // With the leases that this decision starts.
  Calendar plans_;                // What a request must leave free in order to start.
  Calendar estimates_;            // What will happen if every lease runs to its limit.
  int plans_made_ = 0;
  std::vector<int> plans_in_quota_;
  std::map<WallTime, std::string> kept_texts_;
  std::set<int> explained_;
  Decision decision_;
};

}  // namespace

Decision ChooseCards(const Snapshot& snapshot, Closeness closeness) {
  return Chooser(snapshot, closeness).Decide();
}

absl::StatusOr<std::vector<int>> ChooseBookedCards(const Snapshot& snapshot, const Demand& demand,
                                                   const BookedTime& time,
                                                   absl::FunctionRef<bool(const Account&)> may_use,
                                                   Closeness closeness) {
  std::vector<Offer> offers;
  Causes causes;
  for (const int place : demand.cards) {
    const CardState& card = snapshot.cards[place];
    // Bookings keep together, which leaves the other cards to leases with no time limit.
    int burden =
        (card.unfit.empty() ? 0 : kLastResort * kLastResort) + (card.bookings.empty() ? 1 : 0);
    std::string obstacle;
    for (const Hold& hold : card.holds) {
      const Account& account = snapshot.accounts[hold.account];
      if (hold.latest_end <= time.start) continue;
      if (may_use(account)) {
        burden += 2;
        continue;
      }
      if (hold.planned_end.has_value()) {
        obstacle =
            absl::StrCat("leased to ", account.user, " until ", WallTimeText(hold.latest_end));
      } else if (time.start - snapshot.now < snapshot.booking_notice) {
        obstacle = absl::StrCat("leased to ", account.user,
                                " with no time limit, so it can be booked only ",
                                LengthText(snapshot.booking_notice), " or more ahead");
      }
      burden += kLastResort;
    }
    for (const int other : card.bookings) {
      const BookedTime& booking = snapshot.bookings[other];
      if (booking.end <= time.start || booking.start >= time.end) continue;
      obstacle = booking.text;
      break;
    }
    obstacle.empty() ? offers.push_back({place, burden}) : causes.Add(card, obstacle);
  }
  if (std::ssize(offers) >= demand.count) return PickCards(std::move(offers), demand, closeness);
  return MakeError(absl::StatusCode::kFailedPrecondition, "BOOKING_CLASH",
                   absl::StrCat("the booking needs ", GpuCountText(demand.count * kWholeGpu),
                                " from ", WallTimeText(time.start), " to ", WallTimeText(time.end),
                                ", but ", causes.text(), "; choose another time, or other GPUs"));
}

}  // namespace gpuyard::server
