// Reads a case of the placement benchmark. docs/placement.md describes the format.
#pragma once

#include <string>
#include <vector>

#include "server/placement/search/problem.h"

namespace gpuyard::server {

struct PlacementCase {
  search::Problem problem;
  // The file's index of each of the problem's tasks, which are sorted to follow their inputs.
  std::vector<int32_t> file_indices;
};

// Throws std::runtime_error, saying what is wrong and where.
PlacementCase ReadPlacementCase(const std::string& path);

}  // namespace gpuyard::server
