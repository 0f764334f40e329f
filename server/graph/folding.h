// Works out shape arithmetic while planning. Nothing else is folded: a job's real work runs on the
// devices that it names.
#pragma once

#include <absl/container/node_hash_map.h>

#include "server/graph/expression.h"

namespace gpuyard::server {

inline constexpr int64_t kMaxFoldedElements = 4096;

class Folder {
 public:
  explicit Folder(const Expressions& expressions) : expressions_(expressions) {}

  // Fails with SHAPE_NOT_STATIC, naming the node that stands in the way.
  absl::StatusOr<std::vector<Number>> Evaluate(int32_t id);

  // Counts the work of writing out loops and sequences, which a small model can make endless.
  absl::Status Unroll(int64_t work) {
    unrolled_ += std::min(work, kMaxUnrolled);
    if (unrolled_ < kMaxUnrolled) return absl::OkStatus();
    return InvalidArgument("LIMIT_EXCEEDED",
                           "its loops and sequences are too long to write out; run the model whole",
                           {{"limit", "steps"}});
  }

 private:
  static constexpr int64_t kMaxUnrolled = int64_t{1} << 23;

  // Its inputs are known.
  absl::StatusOr<std::vector<Number>> Compute(const Expression& it) const;
  absl::StatusOr<Number> ComputeElement(const Expression& it, int64_t index) const;
  Number Read(int32_t id, const IndexMap& map, const Shape& shape, int64_t index) const;
  absl::Status Refuse(const Expression& it, std::string_view cause) const;

  const Expressions& expressions_;
  absl::node_hash_map<int32_t, std::vector<Number>> known_;
  int64_t elements_ = 0;
  int64_t unrolled_ = 0;
};

}  // namespace gpuyard::server
