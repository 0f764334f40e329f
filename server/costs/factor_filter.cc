#include "server/costs/factor_filter.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuyard::server {
namespace {

// Variances of logarithms. At first a kind may be off by a factor of two, and a size by a fifth.
constexpr double kNewKindVariance = 0.5;
constexpr double kNewSizeVariance = 0.04;
constexpr double kNoiseVariance = 0.08 * 0.08;
// What each use adds, so that a settled factor still moves about a sixth of the way.
constexpr double kKindDrift = 1e-5;
constexpr double kSizeDrift = 2e-4;

// Errors, as logarithms too.
constexpr double kSurprise = 0.25;
constexpr double kMostFirstError = 1.4;
constexpr int kStreakOfAChange = 3;
// A term with a smaller share of a sum says nothing.
constexpr double kLeastShare = 0.01;

int32_t SizeOfFactor(int32_t index) { return index % FactorKey::kSizes; }

}  // namespace

double FactorFilter::Factor(int32_t index) const {
  const auto found = kinds_.find(index - SizeOfFactor(index));
  if (found == kinds_.end()) return priors_[index];
  const Kind& kind = found->second;
  return priors_[index] * std::exp(kind.all.log + kind.sizes[SizeOfFactor(index)].log);
}

std::vector<double> FactorFilter::Factors() const {
  std::vector<double> factors = priors_;
  for (const auto& [first, kind] : kinds_) {
    for (int32_t i = first; i < first + FactorKey::kSizes; ++i) factors[i] = Factor(i);
  }
  return factors;
}

double FactorFilter::Predict(std::span<const CostTerm> terms) const {
  double seconds = 0;
  for (const CostTerm& term : terms) seconds += term.nominal_seconds * Factor(term.factor);
  return seconds;
}

FactorFilter::Kind& FactorFilter::KindOf(int32_t index) {
  const auto [entry, added] = kinds_.emplace(index - SizeOfFactor(index), Kind{});
  if (added) {
    entry->second.all.variance = kNewKindVariance;
    entry->second.sizes.fill({0, kNewSizeVariance});
  }
  return entry->second;
}

// Disturbances only ever slow work down, so it is the slow surprises that need a second witness.
double FactorFilter::Temper(int32_t index, double error) {
  const bool is_first = !streaks_.contains(index) &&
                        KindOf(index).sizes[SizeOfFactor(index)].variance >= kNewSizeVariance / 2;
  Streak& streak = streaks_[index];
  const double previous = std::exchange(streak.last_error, error);
  if (std::abs(error) <= kSurprise) {
    streak.count = 0;
    return error;
  }
  streak.count = (error > 0) == (previous > 0) ? streak.count + 1 : 1;
  if (error > 0 && streak.count == 1) return is_first ? std::min(error, kMostFirstError) : 0;
  if (error > 0) error = std::min(error, previous);
  if (streak.count >= kStreakOfAChange) KindOf(index).all.variance += error * error / 4;
  return error;
}

void FactorFilter::Learn(std::span<const CostTerm> terms, double seconds) {
  const double predicted = Predict(terms);
  std::vector<std::pair<double, int32_t>> shares;
  for (const CostTerm& term : terms) {
    const double share = term.nominal_seconds * Factor(term.factor) / predicted;
    if (share >= kLeastShare) shares.emplace_back(share, term.factor);
  }
  if (shares.empty()) return;
  const double error = Temper(std::ranges::max(shares).second, std::log(seconds / predicted));
  if (error == 0) return;

  // Each belief's weight in the sum. A kind has that of all its sizes.
  std::map<Belief*, double> weights;
  for (const auto& [share, index] : shares) {
    Kind& kind = KindOf(index);
    Belief& size = kind.sizes[SizeOfFactor(index)];
    kind.all.variance += share * kKindDrift;
    size.variance += share * kSizeDrift;
    weights[&kind.all] += share;
    weights[&size] += share;
  }
  double spread = kNoiseVariance;
  for (const auto& [belief, weight] : weights) spread += weight * weight * belief->variance;
  // The sum is far from linear in the logarithm of a small term, which would overshoot.
  const double most = std::abs(error) + kSurprise;
  for (const auto& [belief, weight] : weights) {
    const double gain = weight * belief->variance / spread;
    belief->log += std::clamp(gain * error, -most, most);
    belief->variance *= 1 - gain * weight;
  }
}

}  // namespace gpuyard::server
