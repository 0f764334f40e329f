// How one task is divided: what each part reads, and the kernel that it runs.
#pragma once

#include <optional>
#include <vector>

#include "server/graph/program.h"

namespace gpuyard::server {

// A tensor's elements are seen as [outer, length, inner], and the middle dimension is divided.
struct Cut {
  int64_t outer = 1;
  int64_t length = 1;  // At least 2.
  int64_t inner = 1;

  // Whether each piece is one stretch of the tensor's bytes.
  bool contiguous() const { return outer == 1; }
  auto operator<=>(const Cut&) const = default;
};

// A piece of a cut's length.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  auto operator<=>(const Range&) const = default;
};

struct Division {
  // Of the result or, if `reduces`, of the elements that are reduced to it.
  Cut cut;
  // Each part reduces its own stretch of the reduced axis, to a result of the full size.
  bool reduces = false;
  // For each input, the cut of which a part reads only its own piece, if there is one.
  std::vector<std::optional<Cut>> inputs;

  // The cut of which each part makes a piece, if it does.
  std::optional<Cut> result() const { return reduces ? std::nullopt : std::optional(cut); }
};

// Nothing if the task's kernel cannot make those pieces separately.
std::optional<Division> Divide(const Task& task, const Cut& result, const std::vector<Task>& tasks);

// `cut` is of all the elements that the task reduces. Nothing unless it falls on the reduced axis.
std::optional<Division> DivideReduction(const Task& task, const Cut& cut,
                                        const std::vector<Task>& tasks);

// The task that makes one piece. `is_piece` says which inputs it will be given just the piece of.
Task PartOf(const Task& task, const Division& division, Range range,
            const std::vector<bool>& is_piece, const std::vector<Task>& tasks);

// The task that takes a piece of `whole`'s result. Only a contiguous piece can be a view.
Task SliceOf(const Task& whole, const Cut& cut, Range range, bool as_view);

// The task that puts `whole`'s result together from its pieces.
Task JoinOf(const Task& whole, const Cut& cut, const std::vector<Range>& ranges);

// The task that finishes a divided reduction, from its parts' results end to end.
Task CombinationOf(const Task& whole, int64_t parts);

}  // namespace gpuyard::server
