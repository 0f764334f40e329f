#include "server/leases/choice.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <optional>

#include "common/text.h"

namespace gpuyard::server {
namespace {

// Every set of up to this many cards is weighed, which takes at most 12,870.
constexpr size_t kMostCardsWeighed = 16;
constexpr size_t kMostCausesShown = 8;

struct Offer {
  int card;
  int burden;
};

// Finds the set with the least burden, and among those the best connected. Ties go to the one that
// comes first in the offers' order.
class SetSearch {
 public:
  SetSearch(std::span<const Offer> offers, size_t count, Closeness closeness)
      : offers_(offers), count_(count), closeness_(closeness) {
    Extend(0, {});
  }

  const std::vector<int>& best() const { return best_; }

 private:
  using Cost = std::pair<int, int>;  // The burden, and the closeness negated.

  void Extend(size_t from, Cost cost) {
    if (least_.has_value() && cost.first > least_->first) return;
    if (chosen_.size() == count_) {
      if (least_.has_value() && cost >= *least_) return;
      least_ = cost;
      best_ = chosen_;
      return;
    }
    for (size_t next = from; next + count_ - chosen_.size() <= offers_.size(); ++next) {
      Cost with_it = {cost.first + offers_[next].burden, cost.second};
      for (const int card : chosen_) with_it.second -= closeness_(card, offers_[next].card);
      chosen_.push_back(offers_[next].card);
      Extend(next + 1, with_it);
      chosen_.pop_back();
    }
  }

  const std::span<const Offer> offers_;
  const size_t count_;
  const Closeness closeness_;
  std::vector<int> chosen_;
  std::vector<int> best_;
  std::optional<Cost> least_;
};

std::vector<int> Pick(std::vector<Offer> offers, const Demand& demand, Closeness closeness) {
  std::ranges::sort(offers, {}, [](Offer offer) { return std::pair(offer.burden, -offer.card); });
  offers.resize(std::min(offers.size(), std::max<size_t>(kMostCardsWeighed, demand.count)));
  const SetSearch search(offers, demand.count, closeness);
  std::vector<int> picked = demand.cards;
  std::erase_if(picked, [&](int card) { return std::ranges::count(search.best(), card) == 0; });
  return picked;
}

// Completes "it is". Empty if the demand can have it now.
std::string Obstacle(const CardState& card, bool kept, const Demand& demand) {
  if (!card.unfit.empty()) return card.unfit;
  if (card.exclusive || (demand.share_bytes == 0 && card.shared_bytes > 0)) return card.taken;
  const int64_t left = std::max<int64_t>(0, card.shareable_bytes - card.shared_bytes);
  if (demand.share_bytes > left) return absl::StrCat("down to ", BytesText(left), " to share");
  return kept ? "kept for a lease ahead in the queue" : "";
}

}  // namespace

std::vector<CardChoice> ChooseCards(std::vector<CardState> cards, std::span<const Waiter> queue,
                                    Closeness closeness) {
  std::vector<CardChoice> choices;
  choices.reserve(queue.size());
  std::vector<bool> kept(cards.size());
  for (const Waiter& waiter : queue) {
    const Demand& demand = *waiter.demand;
    std::vector<Offer> offers;
    std::vector<int> hopes;  // Those that it could have once their leases end.
    std::vector<std::string> causes;
    for (const int place : demand.cards) {
      const CardState& card = cards[place];
      if (card.unfit.empty() && card.shareable_bytes >= demand.share_bytes) hopes.push_back(place);
      const std::string obstacle = Obstacle(card, kept[place], demand);
      if (obstacle.empty()) {
        // Shares keep together, which leaves whole cards for those who need them.
        offers.push_back({place, card.burden + (card.shared_bytes > 0 ? 0 : CardState::kDoubtful)});
      } else if (causes.size() <= kMostCausesShown) {
        causes.push_back(
            causes.size() < kMostCausesShown ? absl::StrCat(card.name, " is ", obstacle) : "...");
      }
    }
    if (std::ssize(offers) < demand.count) {
      choices.push_back({.cause = absl::StrJoin(causes, "; ")});
      if (waiter.leaves_unless_served || std::ssize(hopes) < demand.count) continue;
      for (const int place : hopes) kept[place] = true;
      continue;
    }
    choices.push_back({.cards = Pick(std::move(offers), demand, closeness)});
    for (const int place : choices.back().cards) {
      cards[place].taken = "going to a lease ahead in the queue";
      cards[place].exclusive = demand.share_bytes == 0;
      cards[place].shared_bytes += demand.share_bytes;
    }
  }
  return choices;
}

}  // namespace gpuyard::server
