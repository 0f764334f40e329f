#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "server/base/executor.h"

namespace gpuyard::server {

// Gives turns by priority, then to the user who has been charged least, then in order of arrival.
// A user who was away has neither saved up nor owes anything long past. So that nothing starves,
// the oldest item of each user and priority rises one priority for each `ageing` that it leads.
template <typename Item>
class FairQueue {
 public:
  explicit FairQueue(Clock::duration ageing) : ageing_(ageing) {}

  bool empty() const { return lines_.empty(); }

  void Push(const std::string& user, int32_t priority, Item item, Clock::time_point now) {
    Push(user, priority, std::move(item), now, [](const Item&) { return false; });
  }

  // From the back of its line, the item passes those for which `passes` is true.
  template <typename Predicate>
  void Push(const std::string& user, int32_t priority, Item item, Clock::time_point now,
            const Predicate& passes) {
    auto line = LineOf(user, priority);
    if (line == lines_.end()) line = lines_.insert(line, {user, priority, now});
    const auto ahead = std::find_if_not(line->items.rbegin(), line->items.rend(), passes);
    line->items.insert(ahead.base(), std::move(item));
  }

  // These two need a queue that is not empty.
  const Item& Peek(Clock::time_point now) const { return lines_[Best(now)].items.front(); }
  Item Pop(Clock::time_point now) {
    const auto line = lines_.begin() + Best(now);
    Item item = std::move(line->items.front());
    line->items.pop_front();
    line->leads_since = now;
    ForgiveUpToLeastCharged();
    if (line->items.empty()) lines_.erase(line);
    return item;
  }

  // For an item that is in the queue. It takes time in proportion to the item's place in its line.
  void Remove(const std::string& user, int32_t priority, const Item& item, Clock::time_point now) {
    ForgiveUpToLeastCharged();
    const auto line = LineOf(user, priority);
    if (line->items.front() == item) line->leads_since = now;
    line->items.erase(std::ranges::find(line->items, item));
    if (line->items.empty()) lines_.erase(line);
  }

  template <typename Predicate>
  std::vector<Item> TakeIf(const Predicate& matches, Clock::time_point now) {
    ForgiveUpToLeastCharged();
    std::vector<Item> taken;
    for (Line& line : lines_) {
      if (matches(line.items.front())) line.leads_since = now;
      std::ranges::copy_if(line.items, std::back_inserter(taken), matches);
      std::erase_if(line.items, matches);
    }
    std::erase_if(lines_, [](const Line& line) { return line.items.empty(); });
    return taken;
  }

  // Negative seconds correct an earlier charge.
  void Charge(const std::string& user, double seconds) {
    double& charged = charged_[user];
    charged = std::max(charged, floor_) + seconds;
  }

  // The order of turns, if each item were charged `cost(item)` at its own.
  template <typename Cost>
  std::vector<Item> InOrder(Clock::time_point now, const Cost& cost) const {
    FairQueue rehearsal = *this;
    std::vector<Item> order;
    while (!rehearsal.empty()) {
      const std::string user = rehearsal.lines_[rehearsal.Best(now)].user;
      order.push_back(rehearsal.Pop(now));
      rehearsal.Charge(user, cost(order.back()));
    }
    return order;
  }

 private:
  struct Line {
    std::string user;
    int32_t priority;
    Clock::time_point leads_since;
    std::deque<Item> items;
  };

  typename std::vector<Line>::iterator LineOf(const std::string& user, int32_t priority) {
    return std::ranges::find_if(
        lines_, [&](const Line& it) { return it.priority == priority && it.user == user; });
  }

  double ChargedTo(const std::string& user) const {
    const auto found = charged_.find(user);
    return found == charged_.end() ? floor_ : std::max(found->second, floor_);
  }

  size_t Best(Clock::time_point now) const {
    if (lines_.size() == 1) return 0;
    const auto rank = [&](const Line& line) {
      const int64_t priority = line.priority + (now - line.leads_since) / ageing_;
      return std::tuple(-priority, ChargedTo(line.user), line.leads_since);
    };
    return std::ranges::min_element(lines_, {}, rank) - lines_.begin();
  }

  // Only differences among those who wait matter, and a newcomer starts level with the best placed.
  void ForgiveUpToLeastCharged() {
    if (lines_.empty()) return;
    double least = ChargedTo(lines_[0].user);
    for (const Line& line : lines_) least = std::min(least, ChargedTo(line.user));
    floor_ = least;
  }

  Clock::duration ageing_;
  std::vector<Line> lines_;
  std::map<std::string, double, std::less<>> charged_;
  double floor_ = 0;
};

}  // namespace gpuyard::server
