#include "server/leases/card_sets.h"

#include <algorithm>
#include <optional>

namespace gpuyard::server {
namespace {

// Every set of up to this many cards is weighed, which takes at most 12,870.
constexpr size_t kMostCardsWeighed = 16;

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

}  // namespace

std::vector<int> PickCards(std::vector<Offer> offers, const Demand& demand, Closeness closeness) {
  std::ranges::sort(offers, {}, [](Offer offer) { return std::pair(offer.burden, -offer.card); });
  offers.resize(std::min(offers.size(), std::max<size_t>(kMostCardsWeighed, demand.count)));
  const SetSearch search(offers, demand.count, closeness);
  std::vector<int> picked = demand.cards;
  std::erase_if(picked, [&](int card) { return std::ranges::count(search.best(), card) == 0; });
  return picked;
}

}  // namespace gpuyard::server
