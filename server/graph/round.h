// The part of a graph that calls whole models which can be planned now. That is all of it, unless
// only a run can show the shapes of some call's outputs. The job then runs up to that call, and is
// planned again with what it has made so far as further feeds.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>

#include "server/graph/graph.h"

namespace gpuyard::server {

// An input of a whole model. `bytes` is empty unless its elements are at hand.
struct CallInput {
  TensorType type;
  std::string_view bytes;
};

// What a call of a whole model is expected to do.
struct Forecast {
  struct Output {
    TensorType type;
    bool certain = false;  // Otherwise `type` is a guess,
    TensorType stated;     // and this has kUnknownSize for each size that the model leaves open.
  };

  std::vector<Output> outputs;  // For each of the model's.
  double operations = 0;
  bool guessed = false;  // The data decides how many operations there are.
  int64_t work_bytes = 0;
};

// A tensor that follows from the weights of a model that runs op by op.
struct PreparedWeight {
  int32_t owner = 0;  // The model's call, among those of the job's own graph.
  uint64_t key = 0;   // A hash of how it is made.
};

// One of those weights.
struct WeightFeed {
  int32_t owner = 0;
  int32_t index = 0;  // Among the model's.
};

struct RoundOptions {
  struct Call {
    // It refuses inputs that the model does not take. Any thread may call it.
    std::function<absl::StatusOr<Forecast>(std::span<const CallInput>)> forecast;
    bool open = false;  // Its outputs have been unlike their forecast.
    bool slow = false;  // It has taken long enough to count as heavy work.
    // By output: the room that it needed when it outgrew its guess.
    std::map<int32_t, int64_t> output_bytes;
  };

  std::vector<Call> calls;  // For each of the graph's.
  // What earlier rounds made. Their feeds follow the graph's.
  std::vector<Port> known;
  std::vector<WeightFeed> weights;  // The graph's last feeds.
  // What the models' replicas have ready. Their feeds follow those of `known`.
  std::vector<PreparedWeight> prepared;
  // The round is one call, or the ops before one. That needs the least memory.
  bool frugal = false;
  // The models run on CPUs, and keep their weights packed for them. It follows from the job's pins.
  bool packs_weights = false;
};

struct Round {
  struct Call {
    Forecast forecast;
    bool open = false;  // Its results are only room for its outputs, and nothing reads them yet.
    bool slow = false;
  };

  std::map<int32_t, Call> calls;  // By node.
  // Unless it is the last, the program's first outputs are `passed` and not the graph's.
  bool last = true;
  std::vector<Port> passed;
  std::vector<Port> still_needed;  // Of those that were known.
  // The program's further outputs, which stay on their devices.
  std::vector<int32_t> kept_feeds;
  std::vector<PreparedWeight> prepared;  // And those after them.
};

// Finds the nodes of a round.
class RoundCutter {
 public:
  RoundCutter(const Graph& graph, std::span<const Port> known);

  // Whether the job has yet to run it. After Cut, whether it runs in this round.
  bool Includes(int32_t node) const { return included_[node]; }
  const std::set<int32_t>& OutputsRead(int32_t call) const { return outputs_read_.at(call); }

  // Ends the round with these nodes. `lasts` tells the feeds that later rounds can read again.
  void Cut(std::span<const int32_t> ends, const std::function<bool(int32_t)>& lasts, Round& round);

 private:
  void IncludeInputs();

  const Graph& graph_;
  const std::set<Port> known_;
  std::vector<bool> included_;
  std::map<int32_t, std::set<int32_t>> outputs_read_;
};

}  // namespace gpuyard::server
