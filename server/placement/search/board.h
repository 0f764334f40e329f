// A schedule that is built one task at a time. A task may go into a gap that earlier ones left.
#pragma once

#include <vector>

#include "server/placement/search/timing.h"

namespace gpuyard::server::search {

class Board {
 public:
  struct Opening {
    int32_t device = kNowhere;
    int32_t gap = 0;
    double start = kNever;
    bool last = false;  // Whether it is after all the device's tasks.
  };

  Board(const Problem& problem, Direction direction);

  void Clear();
  double InputsAt(int32_t task, int32_t device) { return timeline_.InputsAt(task, device); }
  // The soonest that `device` has room for the task, from `earliest` on.
  Opening Find(int32_t task, int32_t device, double earliest) const;
  void Take(int32_t task, const Opening& opening);

  // Once all tasks are placed: an order for a pass the other way, with the last to finish first.
  void OrderFromTheEnd(std::vector<int32_t>& order);
  // Once all tasks are placed. It has not been evaluated.
  Schedule ToSchedule();

  const Timeline& timeline() const { return timeline_; }

 private:
  struct Gap {
    double start;
    double end;
  };
  // Ties keep the order of placing, in which a task that takes no time follows its inputs.
  struct SortKey {
    double first;
    double second;
    int32_t turn;

    bool operator<(const SortKey& other) const {
      if (first != other.first) return first < other.first;
      return second != other.second ? second < other.second : turn < other.turn;
    }
  };

  const Problem& problem_;
  Direction direction_;
  size_t max_gaps_;
  Timeline timeline_;
  // For each device, in order. The last has no end, and some have no length: a task that takes no
  // time fits between any two.
  std::vector<std::vector<Gap>> gaps_;
  std::vector<int32_t> placed_;
  std::vector<SortKey> keys_;
};

}  // namespace gpuyard::server::search
