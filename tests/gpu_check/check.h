// What the parts of the GPU check share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpuyard/gpuyard.h"

namespace gpuyard {

// A row of the table. It gives its figures, or says what was wrong.
struct Check {
  std::string name;
  std::function<absl::StatusOr<std::string>(const Pool&)> run;
};

// `size` is N in program B.
std::vector<Check> ReferenceProgramChecks(int64_t size);
std::vector<Check> OpFamilyChecks();
// This first measures the card by itself, so no server may be using it.
std::vector<Check> SpeedChecks(const Device& card, int64_t size);

// The median of `count` runs, after one that warms up.
absl::StatusOr<double> MedianSeconds(int count, const std::function<absl::Status()>& run);
// Float32 values from `low` up to 1.
Tensor RandomTensor(const Shape& shape, unsigned seed, float low = -1);

}  // namespace gpuyard
