#pragma once

#include <mutex>

#include "server/base/lru_cache.h"
#include "server/graph/graph.h"
#include "server/jobs/session.h"

namespace gpuyard::v1 {
class Graph;
}

namespace gpuyard::server {

// Checked graphs, under a digest of their owner and their content. A prepared graph is one of
// these, and so a graph that is sent again is not checked again. Thread-safe.
class GraphStore {
 public:
  absl::StatusOr<std::shared_ptr<const Graph>> Add(const Caller& caller, const v1::Graph& message);
  absl::StatusOr<std::shared_ptr<const Graph>> Find(const std::string& user, const std::string& id);

 private:
  static constexpr int64_t kBudgetBytes = int64_t{256} << 20;

  struct Entry {
    std::string user;
    std::shared_ptr<const Graph> graph;
  };

  std::shared_ptr<const Graph> Lookup(const std::string& user, const std::string& id);

  std::mutex mutex_;
  LruCache<std::string, Entry> graphs_{kBudgetBytes};
};

}  // namespace gpuyard::server
