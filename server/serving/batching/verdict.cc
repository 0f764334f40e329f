#include "server/serving/batching/verdict.h"

#include <absl/strings/str_cat.h>

namespace gpuyard::server {

BatchingVerdict JudgeBatching(RowProof proof, std::string_view reason, Batching word) {
  if (word == Batching::kNever) return {false, "its publisher turned batching off"};
  if (proof == RowProof::kIndependent)
    return {true, "its graph shows that its rows are independent"};
  if (proof == RowProof::kImpossible) return {false, std::string(reason)};
  if (word == Batching::kAlways)
    return {true, "its publisher vouches that its rows are independent"};
  return {false, absl::StrCat(reason, "; if they are, publish it with --batching always")};
}

}  // namespace gpuyard::server
