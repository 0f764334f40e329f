#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "server/placement/cost_terms.h"

namespace gpuyard::server {

// Learns the factors of cost terms from measured sums of them. It is a Kalman filter on their
// logarithms, with no covariances: an error goes to the terms that are largest and least known.
// A factor is a product of three: a prior, one for its kind of work, and one for its size, so that
// what is learnt carries over to sizes that have not been seen.
class FactorFilter {
 public:
  struct Belief {
    double log = 0;
    double variance = 0;
  };

  struct Kind {
    Belief all;
    std::array<Belief, FactorKey::kSizes> sizes;
  };

  // By the index of their first size. Only those that have been seen.
  using Kinds = std::map<int32_t, Kind>;

  explicit FactorFilter(std::vector<double> priors) : priors_(std::move(priors)) {}

  double Factor(int32_t index) const;
  std::vector<double> Factors() const;
  double Predict(std::span<const CostTerm> terms) const;
  // No two terms may have the same factor.
  void Learn(std::span<const CostTerm> terms, double seconds);

  const Kinds& kinds() const { return kinds_; }
  Kinds& kinds() { return kinds_; }

 private:
  // Errors in a row that were too large for noise, and of one sign.
  struct Streak {
    int count = 0;
    double last_error = 0;
  };

  Kind& KindOf(int32_t index);
  // How much of an error to believe, in a sum that is mostly this factor's term.
  double Temper(int32_t index, double error);

  const std::vector<double> priors_;
  Kinds kinds_;
  std::map<int32_t, Streak> streaks_;
};

}  // namespace gpuyard::server
