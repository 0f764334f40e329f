#pragma once

#include "server/placement/split/chains.h"

namespace gpuyard::server {

// The same program, with the chains' members replaced by their parts, and with the slices and
// joins that those need. With `to_fit`, whole results are kept off the GPUs.
Program SplitChains(const Program& program, const std::vector<Chain>& chains,
                    const SplitRules& rules, bool to_fit);

}  // namespace gpuyard::server
