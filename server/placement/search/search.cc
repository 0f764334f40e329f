#include "server/placement/search/search.h"

#include <algorithm>
#include <utility>

#include "server/placement/search/contiguous.h"
#include "server/placement/search/list_scheduling.h"
#include "server/placement/search/refine.h"
#include "server/placement/search/timing.h"

namespace gpuyard::server::search {
namespace {

constexpr double kShareOfRunTime = 0.02;
// However long a job runs, somebody is waiting for its plan.
constexpr double kMostSeconds = 0.15;
constexpr double kMostRefiningSeconds = 0.01;
// A small problem has only so many schedules. This is counted in evaluations for each free task.
constexpr double kEnoughUnasked = 50;
constexpr double kEnoughAsked = 50'000;

// Refinement::heat. A short search can only descend; a long one first looks far, and then near.
constexpr double kCool = 0.03;
constexpr double kWarm = 0.1;
constexpr double kHot = 0.6;
constexpr double kSweepHeat = 0.6;
constexpr double kSweepRounds = 20;

class Searcher {
 public:
  Searcher(const Problem& problem, const Effort& effort)
      : problem_(problem),
        effort_(effort),
        timer_(problem),
        ranked_(RankOrder(problem, Direction::kForward)) {}

  std::optional<Schedule> Run() && {
    if (!WithinCaps(problem_, problem_.only_device)) return std::nullopt;
    if (problem_.free_tasks == 0) {
      Schedule only{problem_.only_device, std::move(ranked_)};
      timer_.Evaluate(only);
      return only;
    }
    Offer(ListSchedule(problem_, {.order = ranked_}));
    TryOneDevice();
    TryFollowingData();
    TryOtherHeuristics();
    if (!best_.has_value()) Offer(Pack(problem_));
    if (!best_.has_value()) return std::nullopt;
    Refine();
    if (device_price_ > 0) Consolidate();
    return std::move(best_);
  }

 private:
  // Keeps the schedule if it beats the best by more than `margin`.
  bool Offer(std::optional<Schedule> schedule, double margin) {
    if (!schedule.has_value()) return false;
    timer_.Evaluate(*schedule);
    if (!best_.has_value()) device_price_ = problem_.negligible_share * RunTime(*schedule);
    const double score = Score(problem_, *schedule, device_price_);
    if (best_.has_value() && score + margin >= best_score_) return false;
    best_score_ = score;
    run_time_ = RunTime(*schedule);
    best_ = std::move(schedule);
    return true;
  }
  // Earlier heuristics break ties as they should, so a later one must do noticeably better.
  bool Offer(std::optional<Schedule> schedule) { return Offer(std::move(schedule), Tie()); }
  double Tie() const { return device_price_ / 100; }

  // Without the wait for other work.
  double RunTime(const Schedule& schedule) const {
    double wait = schedule.makespan;
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      if (!problem_.is_marker[task]) wait = std::min(wait, problem_.ready[schedule.devices[task]]);
    }
    return schedule.makespan - wait;
  }

  double Allowance() const { return std::min(kShareOfRunTime * run_time_, kMostSeconds); }

  // Until something fits, the search goes on whatever it costs.
  bool Afford(double work) {
    if (best_.has_value() && spent_ + work > Allowance() + effort_.refine_seconds) return false;
    spent_ += work;
    return true;
  }
  bool AffordHeuristic(double work) {
    if (best_.has_value() && best_->makespan <= good_enough_) return false;
    return Afford(work + Work::OfListPass(problem_) + Work::OfEvaluation(problem_));
  }

  // Puts all that has a choice on one device, for each of those that could take most of it.
  void TryOneDevice() {
    struct Candidate {
      int32_t device;
      int32_t tasks = 0;
      double busy_until = 0;
      double weight = 0;
    };
    std::vector<Candidate> candidates;
    candidates.reserve(problem_.devices);
    for (const int32_t device : problem_.preference)
      candidates.push_back({device, 0, problem_.ready[device]});
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      for (Candidate& candidate : candidates) {
        if (!problem_.Allows(task, candidate.device)) continue;
        candidate.tasks += problem_.only_device[task] == kNowhere ? 1 : 0;
        candidate.busy_until += problem_.Seconds(task, candidate.device);
        candidate.weight += problem_.weights[task];
      }
    }
    std::erase_if(candidates,
                  [&](const Candidate& it) { return it.weight > problem_.caps[it.device]; });
    std::ranges::stable_sort(
        candidates, {}, [](const Candidate& it) { return std::pair(-it.tasks, it.busy_until); });
    for (const Candidate& candidate : candidates) {
      const bool first = &candidate == candidates.data();
      if (candidate.tasks < candidates[0].tasks ||
          candidate.busy_until + device_price_ >= best_score_ || (!first && !AffordHeuristic(0))) {
        return;
      }
      const std::vector<int32_t> wishes(problem_.tasks(), candidate.device);
      Offer(ListSchedule(problem_, {.order = ranked_, .wishes = wishes}));
    }
  }

  // Puts each task that reads data from a GPU where the largest of that is.
  void TryFollowingData() {
    if (!best_.has_value() || best_->moving_seconds == 0) return;
    std::vector<int32_t> wishes(problem_.tasks(), kNowhere);
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      double largest = 0;
      for (const auto& [input, bytes] : problem_.inputs[task]) {
        if (!problem_.IsOnGpu(input) || bytes <= largest) continue;
        largest = bytes;
        wishes[task] = problem_.only_device[input];
      }
    }
    Offer(ListSchedule(problem_, {.order = ranked_, .wishes = wishes}));
  }

  void TryOtherHeuristics() {
    if (AffordHeuristic(Work::OfLookahead(problem_))) {
      const std::vector<double> lookahead = Lookahead(problem_, Direction::kForward);
      good_enough_ = LowerBound(problem_, lookahead) * (1 + 1e-12) + device_price_ / 2;
      Offer(ListSchedule(problem_, {.order = ranked_, .lookahead = lookahead}));
    }
    if (!WithinAnyCap() && AffordHeuristic(3 * Work::OfListPass(problem_)))
      Offer(ContiguousSplit(problem_));
    if (!AffordHeuristic(0)) return;
    const std::vector<int32_t> backward = RankOrder(problem_, Direction::kBackward);
    Offer(ListSchedule(problem_, {Direction::kBackward, backward}));
    if (!AffordHeuristic(Work::OfLookahead(problem_))) return;
    const std::vector<double> lookahead = Lookahead(problem_, Direction::kBackward);
    Offer(ListSchedule(problem_, {Direction::kBackward, backward, lookahead}));
  }

  bool WithinAnyCap() const {
    double total = 0;
    for (const double weight : problem_.weights) total += weight;
    return total <= std::ranges::min(problem_.caps);
  }

  void Refine() {
    const double evaluation = Work::OfEvaluation(problem_);
    const double per_task = evaluation * problem_.free_tasks;
    const double kept_back = device_price_ > 0 ? problem_.devices * evaluation : 0;
    const double unasked = std::min(
        {Allowance() - spent_ - kept_back, kMostRefiningSeconds, kEnoughUnasked * per_task});
    double asked = std::min(effort_.refine_seconds, kEnoughAsked * per_task);
    if (effort_.clock) asked = std::min(asked, effort_.refine_seconds - effort_.clock());
    RefineFor(unasked, nullptr, {kCool});
    RefineFor(asked, effort_.clock, {kHot, kWarm});
  }

  // Sweeps gain most in their first rounds, and annealing needs many steps for each task.
  void RefineFor(double seconds, const std::function<double()>& clock,
                 std::initializer_list<double> heats) {
    if (seconds <= 0) return;
    const double sweeping =
        std::clamp(kSweepRounds * Work::OfSweepRound(problem_), 0.05 * seconds, 0.5 * seconds);
    Use(Sweep, sweeping, kSweepHeat, clock);
    for (const double heat : heats)
      Use(Anneal, (seconds - sweeping) / static_cast<double>(heats.size()), heat, clock);
  }

  void Use(decltype(Sweep)* method, double seconds, double heat,
           const std::function<double()>& clock) {
    if (seconds < 1.5 * Work::OfSweepRound(problem_) || best_->makespan <= good_enough_) return;
    Refinement refinement{seconds, device_price_, good_enough_, heat};
    if (clock) refinement.elapsed = [&clock, start = clock()] { return clock() - start; };
    spent_ += seconds;
    Offer(method(problem_, *best_, refinement, random_));
  }

  // Hands all of a device's work to another that is in use, where little is lost by that, or to an
  // unused one that wins the tie.
  void Consolidate() {
    std::vector<double> busy = BusySeconds();
    for (int32_t rank = problem_.devices; rank-- > 0;) {
      const int32_t from = problem_.preference[rank];
      for (int32_t other = 0; other < problem_.devices && busy[from] > 0; ++other) {
        const int32_t to = problem_.preference[other];
        if (to == from || (busy[to] == 0 && other > rank)) continue;
        if (problem_.ready[to] + busy[to] + busy[from] > best_score_ + device_price_) continue;
        if (!Afford(Work::OfEvaluation(problem_))) return;
        if (Offer(Reassigned(from, to), busy[to] == 0 ? -Tie() : Tie())) busy = BusySeconds();
      }
    }
  }

  std::vector<double> BusySeconds() const {
    std::vector<double> busy(problem_.devices);
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      busy[best_->devices[task]] += problem_.Seconds(task, best_->devices[task]);
    }
    return busy;
  }

  std::optional<Schedule> Reassigned(int32_t from, int32_t to) const {
    std::optional<Schedule> schedule = best_;
    for (int32_t task = 0; task < problem_.tasks(); ++task) {
      if (schedule->devices[task] != from) continue;
      if (problem_.Allows(task, to)) {
        schedule->devices[task] = to;
      } else if (!problem_.is_marker[task]) {
        return std::nullopt;
      }
    }
    return WithinCaps(problem_, schedule->devices) ? schedule : std::nullopt;
  }

  const Problem& problem_;
  const Effort& effort_;
  Timer timer_;
  Random random_;
  std::vector<int32_t> ranked_;
  std::optional<Schedule> best_;
  double best_score_ = kNever;
  double run_time_ = 0;
  double device_price_ = 0;
  double good_enough_ = 0;
  double spent_ = 0;
};

}  // namespace

std::optional<Schedule> Search(const Problem& problem, const Effort& effort) {
  return Searcher(problem, effort).Run();
}

}  // namespace gpuyard::server::search
