// A graph fitted to one job's shapes: the tasks that its outputs need.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/graph/round.h"
#include "server/protocol/shared_kernel.h"

namespace gpuyard::server {

// Makes one tensor. It may do the work of several nodes, and a node may need several tasks.
struct Task {
  enum class Kind : uint8_t {
    kSource,  // A feed or a constant.
    kView,    // Its input's bytes.
    kKernel,
    kCall,    // A whole model. It reads and writes the host's memory, wherever it runs.
    kResult,  // An output of the call that is its input.
  };

  Kind kind = Kind::kSource;
  int32_t node = 0;
  // Tasks of one group share a device. It is the group of a node with the same pins.
  int32_t group = 0;
  std::vector<int32_t> inputs;
  TensorType type;
  int64_t bytes = 0;

  // A source has one of these.
  int32_t feed = kNone;
  std::optional<Tensor> constant;
  bool streamed = false;  // Known only in a job that calls whole models.
  // A call's place among the graph's, or a result's among its model's outputs.
  int32_t index = 0;

  SharedKernel kernel;
  double flops = 0;
  double traffic_bytes = 0;  // Read and written.

  // The rest is set when products are split.
  enum class Role : uint8_t {
    kPlain,
    kSlice,  // A piece of its input. If it is a view, its bytes start at `offset`.
    kJoin,   // Its inputs' bytes end to end, so they can be made or copied right into place.
  };

  Role role = Role::kPlain;
  int64_t offset = 0;
  // The device that it must use, whatever its group does.
  int32_t device = kNone;

  // Whether its tensor comes with no work of its own.
  bool IsGiven() const { return kind == Kind::kSource || kind == Kind::kResult; }
};

// What became of a node.
struct Fate {
  enum class Kind : uint8_t {
    kUnused,
    kFolded,  // All that is needed of it was known while planning.
    kRun,
    kFused,   // Another node's task does its work.
    kMerged,  // Another node has the same result.
  };

  Kind kind = Kind::kUnused;
  int32_t task = kNone;
};

struct Program {
  std::shared_ptr<const Graph> graph;
  std::vector<std::optional<TensorType>> feed_types;
  std::vector<Task> tasks;       // Each after its inputs.
  std::vector<Fate> fates;       // For each node.
  std::vector<int32_t> outputs;  // A task for each of the graph's outputs.
  // The last nodes of the chains of products that were reordered.
  std::vector<int32_t> reordered;
  std::shared_ptr<const Round> round;  // Null unless the job calls models.

  const Node& NodeOf(int32_t task) const { return graph->nodes[tasks[task].node]; }
};

// All that decides a job's program, besides its graph.
struct ProgramOptions {
  struct Feed {
    std::optional<TensorType> type;  // Empty if the job gave no tensor.
    std::optional<Tensor> value;     // If it may decide a shape, and is small and at hand.
    bool streamed = false;           // It comes only once.
    bool kept = false;               // It is to stay where the job puts it.
  };

  std::vector<Feed> feeds;  // For each of the graph's.
  bool fast = false;
  bool unfused = false;
  std::optional<RoundOptions> round;  // For a job that calls models.
};

absl::Status CheckFeed(const Feed& feed, const TensorType& given);

absl::StatusOr<Program> Specialize(std::shared_ptr<const Graph> graph,
                                   const ProgramOptions& options);

}  // namespace gpuyard::server
