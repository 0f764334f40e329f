// Between lowering and fusion: attention becomes one expression, and convolutions get their layout
// and take over the scales after them.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "server/graph/folding.h"

namespace gpuyard::server {

// Where the work of the lowered expressions went. It is empty if nothing had to be rewritten.
struct Rewriting {
  std::vector<int32_t> successors;
  absl::flat_hash_map<int32_t, int32_t> covered_by;  // For successors whose work another took over.

  // It may have its axes in another order. kNone if the roots did not need the expression.
  int32_t SuccessorOf(int32_t id) const { return successors.empty() ? id : successors[id]; }
};

// Adds the new expressions to the store, and changes `roots` to theirs.
Rewriting Rewrite(Expressions& store, Folder& folder, std::span<int32_t> roots);

}  // namespace gpuyard::server
