#include "server/placement/search/timing.h"

namespace gpuyard::server::search {

Timeline::Timeline(const Problem& problem, Direction direction)
    : problem_(problem),
      direction_(direction),
      before_(problem.Before(direction)),
      queues_(problem.lanes.has_value() && direction == Direction::kForward),
      runs_(problem.tasks()) {}

void Timeline::Clear() {
  if (!queues_) return;
  const size_t host = problem_.lanes->host;
  arrivals_.assign(runs_.size() * (host + 1), kNever);
  lane_free_.assign(2 * host, 0);
  copy_seconds_ = moving_seconds_ = 0;
}

double Timeline::InputsThroughLanesAt(int32_t task, int32_t device, bool keep) {
  const int32_t host = problem_.lanes->host;
  double latest = 0;
  for (const Edge& input : before_[task]) {
    const Run& run = runs_[input.task];
    double arrival = run.finish;
    if (std::min(run.device, host) != std::min(device, host)) {
      arrival = Copy(input, std::min(device, host), keep);
    } else if (run.device != device && !problem_.is_marker[input.task] &&
               !problem_.is_marker[task]) {
      arrival += problem_.Delay(run.device, device, 0);
    }
    latest = std::max(latest, arrival);
  }
  for (; !undo_.empty(); undo_.pop_back()) *undo_.back().first = undo_.back().second;
  return latest;
}

bool Timeline::PassesHost(int32_t from, int32_t to) const {
  const Lanes& lanes = *problem_.lanes;
  return from < lanes.host && from != to &&
         (to >= lanes.host || !lanes.direct[problem_.Cell(from, to)]);
}

// Returns when the result is in the memory of `to`, which is not where it was made.
double Timeline::Copy(const Edge& result, int32_t to, bool keep) {
  const int32_t host = problem_.lanes->host;
  double& arrival = arrivals_[static_cast<size_t>(result.task) * (host + 1) + to];
  if (arrival != kNever) return arrival;
  int32_t from = runs_[result.task].device;
  double available = runs_[result.task].finish;
  if (to != host && PassesHost(from, to)) {
    available = Copy(result, host, keep);
    from = host;
  }
  const Link& link = problem_.links[problem_.Cell(from, to)];
  double& lane = lane_free_[to == host ? host + from : to];
  if (keep) {
    copy_seconds_ += link.Seconds(result.bytes);
    if (problem_.IsOnGpu(result.task)) moving_seconds_ += result.bytes * link.seconds_per_byte;
  } else {
    undo_.emplace_back(&lane, lane);
    undo_.emplace_back(&arrival, arrival);
  }
  const double sent = std::max(lane, available) + result.bytes * link.seconds_per_byte;
  arrival = sent + link.latency;
  // The latency is a hand-over. Other copies follow each other without one, but a device that takes
  // in what another has made must wait to be told of each.
  lane = to == host || problem_.is_marker[result.task] ? sent : arrival;
  return arrival;
}

void Timeline::SendEarly(int32_t task, std::span<const int32_t> devices) {
  if (!queues_) return;
  for (const auto& [reader, bytes] : problem_.readers[task]) {
    if (!PassesHost(devices[task], devices[reader])) continue;
    Copy({task, bytes}, problem_.lanes->host, /*keep=*/true);
    return;
  }
}

double Timeline::HoldLanes(int32_t device, double time) {
  const int32_t host = problem_.lanes->host;
  if (device >= host) return time;
  return lane_free_[device] = lane_free_[host + device] =
             std::max({time, lane_free_[device], lane_free_[host + device]});
}

Timer::Timer(const Problem& problem, bool copies_in_turn)
    : problem_(problem),
      in_turn_(copies_in_turn && problem.lanes.has_value()),
      timeline_(problem, Direction::kForward) {}

std::vector<Timer::Alternative> Timer::EvaluateWithAlternatives(Schedule& schedule) {
  std::vector<Alternative> alternatives(problem_.tasks());
  Replay(schedule, &alternatives);
  return alternatives;
}

// Copies are booked as stages make them: out of a device as soon as the result is made, into one
// when a task first needs it, and last of all for markers.
void Timer::Replay(Schedule& schedule, std::vector<Alternative>* alternatives) {
  timeline_.Clear();
  device_free_ = problem_.ready;
  last_markers_.clear();
  double makespan = 0;
  for (const int32_t task : schedule.order) {
    const int32_t device = schedule.devices[task];
    if (problem_.is_marker[task]) {
      timeline_.Record(task, device, 0);
      if (!problem_.inputs[task].empty()) last_markers_.push_back(task);
      continue;
    }
    for (int32_t other = 0; in_turn_ && other < problem_.devices; ++other) {
      device_free_[other] = timeline_.HoldLanes(other, device_free_[other]);
    }
    if (alternatives != nullptr) (*alternatives)[task] = BestOther(task, device);
    timeline_.Record(task, device,
                     std::max(device_free_[device], timeline_.BringInputs(task, device)));
    makespan = std::max(makespan, device_free_[device] = timeline_.finish(task));
    if (in_turn_) timeline_.HoldLanes(device, device_free_[device]);
    if (problem_.lanes.has_value()) timeline_.SendEarly(task, schedule.devices);
  }
  for (const int32_t marker : last_markers_) {
    const int32_t device = schedule.devices[marker];
    timeline_.Record(marker, device, timeline_.BringInputs(marker, device));
    makespan = std::max(makespan, timeline_.finish(marker));
  }
  schedule.makespan = makespan;
  schedule.copy_seconds = timeline_.copy_seconds();
  schedule.moving_seconds = timeline_.moving_seconds();
}

Timer::Alternative Timer::BestOther(int32_t task, int32_t chosen) {
  Alternative best;
  for (const int32_t device : problem_.preference) {
    const double seconds = problem_.Seconds(task, device);
    if (device == chosen || device_free_[device] + seconds >= best.finish) continue;
    const double finish =
        std::max(device_free_[device], timeline_.InputsAt(task, device)) + seconds;
    if (finish < best.finish) best = {device, finish};
  }
  return best;
}

double Score(const Problem& problem, const Schedule& schedule, double device_price) {
  constexpr double kCopyWeight = 0.05;
  // Moving resident data is seldom as free as it looks behind other work, and every job repeats it.
  constexpr double kMovingWeight = 0.25;
  double score = schedule.makespan + kCopyWeight * schedule.copy_seconds / problem.devices +
                 kMovingWeight * schedule.moving_seconds;
  if (device_price == 0) return score;
  std::vector<bool> used(problem.devices);
  for (int32_t task = 0; task < problem.tasks(); ++task) {
    if (problem.is_marker[task] || used[schedule.devices[task]]) continue;
    used[schedule.devices[task]] = true;
    score += device_price;
  }
  return score;
}

}  // namespace gpuyard::server::search
