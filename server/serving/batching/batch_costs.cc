#include "server/serving/batching/batch_costs.h"

#include <algorithm>
#include <bit>

namespace gpuyard::server {
namespace {

constexpr int64_t kMostBatchRows = 4096;
// A batch keeps its device from all other jobs. So it may take this long, or as long as this many
// of the model's shortest runs if that is more.
constexpr double kBatchSeconds = 0.05;
constexpr int64_t kBatchRuns = 4;
// Limits that kept batches small are tried again after this many runs, since loads change.
constexpr int64_t kRunsBetweenTrials = 256;

}  // namespace

int64_t PaddedRows(int64_t rows) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
  return power / 4 * 3 >= rows ? power / 4 * 3 : power;
}

void BatchCosts::Record(int64_t rows, double seconds) {
  // First runs and busy machines only ever add time, so a shorter time is believed at once.
  double& known = seconds_.try_emplace(PaddedRows(rows), seconds).first->second;
  known = std::min(seconds, known + (seconds - known) / 8);
  if (++runs_ % kRunsBetweenTrials != 0) return;
  if (memory_rows_ < kMostBatchRows) memory_rows_ *= 2;
  if (SavesNothing()) seconds_.erase(std::next(seconds_.begin()), seconds_.end());
}

void BatchCosts::RecordTooLarge(int64_t rows) {
  memory_rows_ = std::clamp<int64_t>(rows / 2, 1, memory_rows_);
}

double BatchCosts::Predict(int64_t rows) const {
  if (seconds_.empty()) return 0;
  const int64_t size = PaddedRows(rows);
  const auto above = seconds_.lower_bound(size);
  if (above == seconds_.begin()) return above->second;
  const auto [below_size, below_seconds] = *std::prev(above);
  if (above == seconds_.end())
    return below_seconds * static_cast<double>(size) / static_cast<double>(below_size);
  const double part =
      static_cast<double>(size - below_size) / static_cast<double>(above->first - below_size);
  return below_seconds + part * (above->second - below_seconds);
}

double BatchCosts::FixedSeconds() const {
  if (seconds_.empty()) return 0;
  const auto [least, least_seconds] = *seconds_.begin();
  const auto [most, most_seconds] = *seconds_.rbegin();
  if (least == most) return least_seconds / 2;
  const double each =
      std::max(0.0, most_seconds - least_seconds) / static_cast<double>(most - least);
  return std::max(0.0, least_seconds - each * static_cast<double>(least));
}

bool BatchCosts::SavesNothing() const {
  return seconds_.size() > 1 && FixedSeconds() < 0.1 * seconds_.begin()->second;
}

int64_t BatchCosts::MostRows(int64_t first_rows) const {
  const int64_t limit = std::min(kMostBatchRows, memory_rows_);
  if (seconds_.empty()) return std::min(limit, kBatchRuns * first_rows);
  const double shortest = seconds_.begin()->second;
  const double budget =
      SavesNothing() ? kBatchSeconds : std::max(kBatchSeconds, kBatchRuns * shortest);
  int64_t most = 1;
  for (int64_t size = 2; size <= limit; size = PaddedRows(size + 1)) {
    // One size's slow first run must not hide the larger ones.
    if (Predict(size) <= budget) most = size;
  }
  return most;
}

}  // namespace gpuyard::server
