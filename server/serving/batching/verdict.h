// Whether a model's calls are batched, by the analysis and the publisher's word together.
#pragma once

#include "server/serving/rows/analysis.h"
#include "server/serving/served_model.h"

namespace gpuyard::server {

struct BatchingVerdict {
  bool batched = false;
  std::string reason;
};

// `reason` is the analysis's.
BatchingVerdict JudgeBatching(RowProof proof, std::string_view reason, Batching word);

}  // namespace gpuyard::server
