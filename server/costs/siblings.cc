#include "server/costs/siblings.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace gpuyard::server {
namespace {

// Logarithms of ratios. Scales go in steps, so that GPUs that are alike get the same one.
constexpr double kClearDifference = 0.22;
constexpr double kScaleStep = 0.1;

// A difference must show in this many more stages than it takes to make up for those without it.
constexpr int kConvincingWeight = 24;
constexpr int kWeightOfDoubt = 4;
constexpr std::chrono::seconds kLeastPersistence{10};

// What a sibling's time must rest on.
constexpr int kLeastTimings = 4;
constexpr std::chrono::minutes kTimingLifetime{1};

}  // namespace

double Siblings::ScaleOf(const Part& part) const {
  const auto found = scales_.find(part);
  return found == scales_.end() ? 1 : found->second;
}

// The median. Of two in the middle it takes the nearer, so one odd GPU casts no doubt on the
// others.
std::optional<double> Siblings::ErrorAgainstOthers(const Part& part, const Timings& timings,
                                                   double log_seconds,
                                                   Clock::time_point now) const {
  std::vector<double> errors;
  for (const auto& [other, timing] : timings) {
    if (other == part || timing.count < kLeastTimings || now - timing.last > kTimingLifetime)
      continue;
    errors.push_back(log_seconds - timing.log_seconds - std::log(ScaleOf(part) / ScaleOf(other)));
  }
  if (errors.empty()) return std::nullopt;
  std::ranges::sort(errors);
  return std::ranges::min(errors[(errors.size() - 1) / 2], errors[errors.size() / 2], {},
                          [](double error) { return std::abs(error); });
}

bool Siblings::Compare(const Part& part, uint64_t work, double seconds, Clock::time_point now) {
  timings_.Insert(work, {}, 1);
  Timings& timings = *timings_.Find(work);
  const double log_seconds = std::log(seconds);
  Timing& own = timings[part];
  if (now - own.last > kTimingLifetime) own.count = 0;
  own.count = std::min(own.count + 1, kLeastTimings);
  own.log_seconds += (log_seconds - own.log_seconds) / own.count;
  own.last = now;

  const std::optional<double> error = ErrorAgainstOthers(part, timings, log_seconds, now);
  if (!error.has_value()) return false;
  // One that is already apart follows smaller changes, and so finds its way back.
  const double threshold = scales_.contains(part) ? kScaleStep : kClearDifference;
  Suspicion& suspicion = suspicions_[part];
  if (std::abs(*error) < threshold || (suspicion.weight > 0 && *error * suspicion.error < 0)) {
    suspicion.weight = std::max(suspicion.weight - kWeightOfDoubt, 0);
    return false;
  }
  if (suspicion.weight == 0) suspicion.since = now;
  suspicion.weight = std::min(suspicion.weight + 1, kConvincingWeight);
  suspicion.error += (*error - suspicion.error) / suspicion.weight;
  if (suspicion.weight < kConvincingWeight || now - suspicion.since < kLeastPersistence)
    return false;

  const double steps = std::round((std::log(ScaleOf(part)) + suspicion.error) / kScaleStep);
  scales_[part] = std::exp(steps * kScaleStep);
  if (std::abs(steps) <= 1) scales_.erase(part);
  // The others were measured against its old scale.
  suspicions_.clear();
  return true;
}

}  // namespace gpuyard::server
