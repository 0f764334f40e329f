#include "server/costs/factor_filter.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuyard::server {
namespace {

// Variances of logarithms. At first a kind may be off by a factor of two, and a size by half.
constexpr double kNewKindVariance = 0.5;
constexpr double kNewSizeVariance = 0.15;
constexpr double kNoiseVariance = 0.08 * 0.08;
// What each use adds, so that a settled factor still moves about a sixth of the way.
constexpr double kDriftVariance = 2e-4;

// Errors, as logarithms too.
constexpr double kSurprise = 0.25;
constexpr double kMostFirstError = 1.4;
constexpr int kStreakOfAChange = 3;
// A term with a smaller share of a sum says nothing.
constexpr double kLeastShare = 0.01;

}  // namespace

uint64_t SignatureOf(std::span<const CostTerm> terms) {
  uint64_t signature = 0;
  for (const CostTerm& term : terms)
    signature = absl::HashOf(signature, term.factor, term.nominal_seconds);
  return signature;
}

FactorFilter::Belief FactorFilter::BeliefIn(int32_t index) const {
  const int32_t first = index - index % FactorKey::kSizes;
  const auto above = beliefs_.lower_bound(index);
  const bool has_above = above != beliefs_.end() && above->first < first + FactorKey::kSizes;
  if (has_above && above->first == index) return above->second;
  if (above == beliefs_.begin() || std::prev(above)->first < first) {
    return has_above ? Belief{above->second.log, kNewSizeVariance} : Belief{0, kNewKindVariance};
  }
  const auto below = std::prev(above);
  if (!has_above) return {below->second.log, kNewSizeVariance};
  const double way = static_cast<double>(index - below->first) / (above->first - below->first);
  return {std::lerp(below->second.log, above->second.log, way), kNewSizeVariance};
}

double FactorFilter::Factor(int32_t index) const {
  return priors_[index] * std::exp(BeliefIn(index).log);
}

std::vector<double> FactorFilter::Factors() const {
  std::vector<double> factors = priors_;
  for (const auto& [index, belief] : beliefs_) {
    const int32_t first = index - index % FactorKey::kSizes;
    for (int32_t i = first; i < first + FactorKey::kSizes; ++i) factors[i] = Factor(i);
  }
  return factors;
}

double FactorFilter::Predict(std::span<const CostTerm> terms) const {
  double seconds = 0;
  for (const CostTerm& term : terms) seconds += term.nominal_seconds * Factor(term.factor);
  return seconds;
}

// Disturbances only ever slow work down, so it is the slow surprises that need a second witness:
// the last stage that was put down to the same factor, or the last that did the same work.
double FactorFilter::Temper(int32_t index, uint64_t signature, double error) {
  last_errors_.Insert(signature, 0, 1);
  const double of_same_work = std::exchange(*last_errors_.Find(signature), error);
  Streak& streak = streaks_[index];
  const double previous = std::exchange(streak.last_error, error);
  if (std::abs(error) <= kSurprise) {
    streak.count = 0;
    return error;
  }
  streak.count = (error > 0) == (previous > 0) ? streak.count + 1 : 1;
  const auto known = beliefs_.find(index);
  if (known == beliefs_.end()) return std::min(error, kMostFirstError);
  const double witness = std::max(previous, of_same_work);
  if (error > 0 && witness <= kSurprise / 2) return 0;
  if (error > 0) error = std::min(error, witness);
  if (streak.count >= kStreakOfAChange) known->second.variance += error * error / 4;
  return error;
}

void FactorFilter::Learn(std::span<const CostTerm> terms, double seconds) {
  struct Share {
    double share;
    int32_t index;
    Belief belief;
  };
  const double predicted = Predict(terms);
  std::vector<Share> shares;
  for (const CostTerm& term : terms) {
    const double share = term.nominal_seconds * Factor(term.factor) / predicted;
    if (share >= kLeastShare) shares.push_back({share, term.factor, BeliefIn(term.factor)});
  }
  if (shares.empty()) return;
  const auto doubt = [](const Share& it) { return it.share * it.share * it.belief.variance; };
  const double error = Temper(std::ranges::max(shares, {}, doubt).index, SignatureOf(terms),
                              std::log(seconds / predicted));
  if (error == 0) return;

  double spread = kNoiseVariance;
  for (auto& [share, index, belief] : shares) {
    belief = BeliefIn(index);
    belief.variance += share * kDriftVariance;
    spread += share * share * belief.variance;
  }
  // The sum is far from linear in the logarithm of a small term, which would overshoot.
  const double most = std::abs(error) + kSurprise;
  for (const auto& [share, index, belief] : shares) {
    const double gain = share * belief.variance / spread;
    beliefs_[index] = {belief.log + std::clamp(gain * error, -most, most),
                       belief.variance * (1 - gain * share)};
  }
}

}  // namespace gpuyard::server
