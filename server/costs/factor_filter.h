#pragma once

#include <map>
#include <span>
#include <vector>

#include "server/base/lru_cache.h"
#include "server/placement/cost_terms.h"

namespace gpuyard::server {

// The same for equal work.
uint64_t SignatureOf(std::span<const CostTerm> terms);

// Learns the factors of cost terms from measured sums of them. It is a Kalman filter on their
// logarithms, with no covariances: an error goes to the terms that are largest and least known.
// A size that has not been seen follows its nearest neighbours that have, or else its prior.
class FactorFilter {
 public:
  struct Belief {
    double log = 0;  // Of the factor over its prior.
    double variance = 0;
  };

  // By index. Only those that have been seen.
  using Beliefs = std::map<int32_t, Belief>;

  explicit FactorFilter(std::vector<double> priors) : priors_(std::move(priors)) {}

  double Factor(int32_t index) const;
  std::vector<double> Factors() const;
  double Predict(std::span<const CostTerm> terms) const;
  // No two terms may have the same factor.
  void Learn(std::span<const CostTerm> terms, double seconds);

  const Beliefs& beliefs() const { return beliefs_; }
  Beliefs& beliefs() { return beliefs_; }

 private:
  // Errors in a row that were too large for noise, and of one sign.
  struct Streak {
    int count = 0;
    double last_error = 0;
  };

  Belief BeliefIn(int32_t index) const;
  // How much of an error to believe, given the factor that is most likely to be its cause.
  double Temper(int32_t index, uint64_t signature, double error);

  const std::vector<double> priors_;
  Beliefs beliefs_;
  std::map<int32_t, Streak> streaks_;
  LruCache<uint64_t, double> last_errors_{1024};  // By signature.
};

}  // namespace gpuyard::server
