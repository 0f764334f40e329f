#pragma once

#include <string_view>

#include "server/placement/split/chains.h"

namespace gpuyard::server {

// Rewrites the log's entries for the nodes that were split. `chains` are those of `whole`, from
// which `split` was made, and `cause` ends each sentence.
void DescribeSplit(const Program& whole, const std::vector<Chain>& chains, const Program& split,
                   std::string_view cause, Report& report);

}  // namespace gpuyard::server
