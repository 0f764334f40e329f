// What the calls of one version of a named model have done since the server started. The batcher
// counts every call, by any protocol, whether or not it ran in a batch.
// Use it only from the executor's actions.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "server/base/executor.h"

namespace gpuyard::server {

// `counts[i]` has the values above `kBounds[i - 1]`, up to and including `kBounds[i]`. The last
// count has those above all bounds. The counts are not cumulative.
template <const auto& kUpperBounds>
struct Histogram {
  static constexpr const auto& kBounds = kUpperBounds;

  std::array<int64_t, kUpperBounds.size() + 1> counts{};
  double sum = 0;

  void Add(double value) {
    ++counts[std::ranges::lower_bound(kBounds, value) - kBounds.begin()];
    sum += value;
  }
};

inline constexpr std::array<double, 11> kBatchRowBounds = {1,  2,   4,   8,   16,  32,
                                                           64, 128, 256, 512, 1024};
inline constexpr std::array<double, 18> kLatencyBounds = {1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3,
                                                          0.01, 0.025,  0.05, 0.1,  0.25,   0.5,
                                                          1,    2.5,    5,    10,   30,     60};

struct ModelStats {
  int64_t calls = 0;       // Those that succeeded.
  int64_t failures = 0;    // Refused, failed, cancelled or timed out.
  int64_t rows = 0;        // Of the calls that succeeded. A call without a batch axis is one row.
  int64_t executions = 0;  // Runs that succeeded. A batch is one run.

  // These two are summed over the calls that succeeded, so a batch counts once for each call in it.
  double queue_seconds = 0;
  double compute_seconds = 0;
  double failure_seconds = 0;  // From arrival to end, summed over the failures.

  Histogram<kBatchRowBounds> batch_rows;      // One value for each execution.
  Histogram<kLatencyBounds> latency_seconds;  // From arrival to end, for each call that succeeded.
  std::optional<WallTime> last_call;
};

}  // namespace gpuyard::server
