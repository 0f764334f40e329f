// Two ways to improve a schedule. Both are seeded, so that the same question gets the same answer.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "server/placement/search/problem.h"

namespace gpuyard::server::search {

// Effort is counted in work, not read from a clock. These are about what the work takes on one
// core.
struct Work {
  static double OfVisits(const Problem& problem, double visits) {
    return visits * (problem.lanes.has_value() ? 8e-9 : 3e-9) * CacheFactor(problem);
  }
  static double OfEvaluation(const Problem& problem) {
    return 50e-9 + OfVisits(problem, 2.0 * problem.tasks() + EdgeCount(problem));
  }
  static double OfListPass(const Problem& problem) {
    return 500e-9 + 100e-9 * problem.tasks() * CacheFactor(problem) +
           OfVisits(problem, (2.0 * problem.tasks() + EdgeCount(problem)) * problem.devices);
  }
  static double OfSweepRound(const Problem& problem) {
    return 3 * OfListPass(problem) + OfEvaluation(problem);
  }
  static double OfLookahead(const Problem& problem) {
    return 1e-9 * EdgeCount(problem) * problem.devices * problem.devices;
  }

 private:
  // A large problem waits for memory.
  static double CacheFactor(const Problem& problem) {
    return std::min(1 + problem.tasks() / 40e3, 3.0);
  }
  static double EdgeCount(const Problem& problem) {
    return static_cast<double>(problem.inputs.all.size());
  }
};

class Random {
 public:
  // In [0, 1).
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }
  int32_t Below(size_t bound) { return static_cast<int32_t>((Next() >> 32) * bound >> 32); }
  // From 1 to `most`, with each order of magnitude as likely as the next.
  int32_t Size(int32_t most) { return static_cast<int32_t>(std::pow(most + 1.0, Fraction())); }

 private:
  // SplitMix64.
  uint64_t Next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
  }

  uint64_t state_ = 0;
};

struct Refinement {
  double seconds = 0;       // Of work.
  double device_price = 0;  // For Score().
  double good_enough = 0;   // A makespan at which to stop.
  // How much worse a step may make things at first, in typical steps of the critical path.
  double heat = 0;
  // The seconds by a clock since this began, if there is one. Whichever runs out first ends it.
  std::function<double()> elapsed;

  // From 0 to 1.
  double Progress(double work) const { return std::max(work, elapsed ? elapsed() : 0) / seconds; }
};

// Reschedules all tasks, backward and forward in turn. Each task takes the device and the gap that
// make the longest path through it shortest, knowing from the pass before what follows it.
Schedule Sweep(const Problem& problem, Schedule start, const Refinement& refinement,
               Random& random);

// Simulated annealing. It moves clusters of tasks, which crosses barriers that one at a time
// cannot.
Schedule Anneal(const Problem& problem, Schedule start, const Refinement& refinement,
                Random& random);

}  // namespace gpuyard::server::search
