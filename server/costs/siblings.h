#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>

#include "server/base/executor.h"
#include "server/base/lru_cache.h"

namespace gpuyard::server {

// Finds the GPUs of one model that are slower or faster than the rest, by comparing their times for
// the very same work. They count as exactly equal until one differs clearly and for long.
class Siblings {
 public:
  struct Part {
    std::string card;
    std::string aspect;  // Its kernels, or one of its links.

    auto operator<=>(const Part&) const = default;
  };

  // Its times over those of its model.
  double ScaleOf(const Part& part) const;
  // Those that are not 1.
  const std::map<Part, double>& scales() const { return scales_; }
  void SetScale(const Part& part, double scale) { scales_[part] = scale; }

  // `work` is the same for equal work. Returns whether the part's scale has changed.
  bool Compare(const Part& part, uint64_t work, double seconds, Clock::time_point now);

 private:
  struct Timing {
    double log_seconds = 0;
    int count = 0;
    Clock::time_point last;
  };

  // That a part's scale is wrong.
  struct Suspicion {
    int weight = 0;
    double error = 0;  // A running mean.
    Clock::time_point since;
  };

  using Timings = std::map<Part, Timing>;

  std::optional<double> ErrorAgainstOthers(const Part& part, const Timings& timings,
                                           double log_seconds, Clock::time_point now) const;

  std::map<Part, double> scales_;
  std::map<Part, Suspicion> suspicions_;
  LruCache<uint64_t, Timings> timings_{256};
};

}  // namespace gpuyard::server
