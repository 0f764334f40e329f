#include "server/placement/search/board.h"

#include <algorithm>

namespace gpuyard::server::search {
namespace {

// Looking through every gap is quadratic, so a large problem remembers only its longest ones.
constexpr size_t kGapVisits = 12'000'000;
constexpr size_t kFewestGaps = 16;

}  // namespace

Board::Board(const Problem& problem, Direction direction)
    : problem_(problem),
      direction_(direction),
      max_gaps_(std::max(kFewestGaps, kGapVisits / (problem.seconds.size() + 1))),
      timeline_(problem, direction),
      gaps_(problem.devices) {
  placed_.reserve(problem.tasks());
  Clear();
}

void Board::Clear() {
  timeline_.Clear();
  placed_.clear();
  for (int32_t device = 0; device < problem_.devices; ++device) {
    gaps_[device].assign(1,
                         {direction_ == Direction::kForward ? problem_.ready[device] : 0, kNever});
  }
}

Board::Opening Board::Find(int32_t task, int32_t device, double earliest) const {
  if (problem_.is_marker[task]) return {device, 0, earliest};
  const std::vector<Gap>& gaps = gaps_[device];
  const double seconds = problem_.Seconds(task, device);
  auto gap = gaps.end() - 1;
  if (gaps.size() > 1 && gap[-1].end >= earliest + seconds) {
    gap = std::ranges::lower_bound(gaps, earliest + seconds, {}, &Gap::end);
    while (std::max(gap->start, earliest) + seconds > gap->end) ++gap;
  }
  return {device, static_cast<int32_t>(gap - gaps.begin()), std::max(gap->start, earliest),
          gap->end == kNever};
}

void Board::Take(int32_t task, const Opening& opening) {
  if (problem_.lanes.has_value()) timeline_.BringInputs(task, opening.device);
  timeline_.Record(task, opening.device, opening.start);
  placed_.push_back(task);
  if (problem_.is_marker[task]) return;
  std::vector<Gap>& gaps = gaps_[opening.device];
  const Gap before{gaps[opening.gap].start, opening.start};
  gaps[opening.gap].start = timeline_.finish(task);
  if (before.start + problem_.shortest > before.end || before.start == timeline_.finish(task))
    return;
  gaps.insert(gaps.begin() + opening.gap, before);
  if (gaps.size() > max_gaps_) {
    gaps.erase(
        std::ranges::min_element(gaps, {}, [](const Gap& gap) { return gap.end - gap.start; }));
  }
}

void Board::OrderFromTheEnd(std::vector<int32_t>& order) {
  keys_.clear();
  keys_.reserve(placed_.size());
  for (int32_t turn = 0; turn < std::ssize(placed_); ++turn) {
    keys_.push_back({timeline_.finish(placed_[turn]), timeline_.start(placed_[turn]), turn});
  }
  std::sort(keys_.begin(), keys_.end());
  order.resize(keys_.size());
  std::ranges::transform(keys_, order.rbegin(),
                         [&](const SortKey& key) { return placed_[key.turn]; });
}

Schedule Board::ToSchedule() {
  Schedule schedule;
  schedule.devices.resize(placed_.size());
  for (const int32_t task : placed_) schedule.devices[task] = timeline_.device(task);
  if (direction_ == Direction::kBackward) {
    OrderFromTheEnd(schedule.order);
    return schedule;
  }
  keys_.clear();
  keys_.reserve(placed_.size());
  for (int32_t turn = 0; turn < std::ssize(placed_); ++turn) {
    keys_.push_back({timeline_.start(placed_[turn]), timeline_.finish(placed_[turn]), turn});
  }
  std::sort(keys_.begin(), keys_.end());
  schedule.order.reserve(keys_.size());
  for (const SortKey& key : keys_) schedule.order.push_back(placed_[key.turn]);
  return schedule;
}

}  // namespace gpuyard::server::search
