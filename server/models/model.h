#pragma once

#include <array>
#include <atomic>
#include <set>

#include "server/base/lru_cache.h"
#include "server/models/import.h"
#include "server/models/way_choice.h"
#include "server/models/work/estimate.h"
#include "server/placement/machine.h"
#include "server/pool/replica.h"

namespace gpuyard::server {

// An uploaded model's files, and what they say. It never changes, so any thread may read it.
struct ModelContent {
  struct File {
    std::string name;
    int64_t offset = 0;  // In the block.
    int64_t bytes = 0;
    std::string sha256;
  };

  std::string id;
  std::vector<File> files;  // The model's own comes first.
  int64_t bytes = 0;
  BlockRef block;
  std::vector<OnnxPort> inputs;
  std::vector<OnnxPort> outputs;
  ImportedModel imported;
  work::Outline outline;
  // A note of the last forecast: it had no use for the elements of any input.
  mutable std::atomic<bool> shapes_suffice = false;
};

// A replica for running op by op: the weights, where a job left them.
struct WeightSet {
  struct Held {
    BlockRef block;
    int32_t device = kNone;
  };

  // What the job made of the weights alone.
  struct Prepared {
    uint64_t key = 0;  // As in PreparedWeight.
    TensorType type;
  };

  // The model's, and then one for each of `prepared`. A weight has no block if the job had no use
  // for it, or kept it only in a prepared form.
  std::vector<Held> weights;
  std::vector<Prepared> prepared;
  std::set<int32_t> devices;
  bool packed = false;  // As in RoundOptions::packs_weights. It serves only jobs that are alike.
  Clock::time_point last_used;
};

// Use it only from the executor's actions.
struct Model {
  // What whole calls of one graph with some types of input have shown.
  struct Experience {
    double seconds = 0;
    int64_t wanted_bytes = 0;                 // For a replica, if one ran out.
    std::map<int32_t, int64_t> output_bytes;  // For the outputs that outgrew their room.
  };

  // How it runs on one kind of device.
  struct Ways {
    std::optional<WayChoice> choice;  // From the first job that was free to go either way.
    std::array<bool, 2> required{};   // Whether a job has had to run op by op, and whole.
  };

  std::shared_ptr<const ModelContent> content;
  std::string owner;
  std::string name;
  bool keep_loaded = false;
  bool unloaded = false;  // It goes when its jobs have ended.
  int32_t jobs = 0;
  Clock::time_point uploaded;
  Clock::time_point last_used;

  std::vector<std::shared_ptr<Replica>> replicas;
  std::vector<WeightSet> weight_sets;

  Ways ways_on_cards;
  Ways ways_elsewhere;

  LruCache<size_t, Experience> experience{256};
  bool shapes_vary = false;  // A call's outputs have been unlike their forecast.
  double last_call_seconds = 0;
  double load_seconds = 0;
  // What calls have waited for busy replicas while other devices were free.
  double lost_seconds = 0;

  Ways& WaysOn(const DeviceModel& device) {
    return device.is_card() ? ways_on_cards : ways_elsewhere;
  }

  // Null if the device has none that takes calls.
  std::shared_ptr<Replica> ReplicaOn(int32_t device, bool uses_tf32) const {
    for (const std::shared_ptr<Replica>& replica : replicas) {
      if (replica->device() == device && replica->uses_tf32 == uses_tf32 && replica->usable()) {
        return replica;
      }
    }
    return nullptr;
  }

  // Counts a wait that a further replica would save. True once such waits have cost as much as
  // making one, which is never worse than twice the best choice in hindsight.
  bool RepaysReplica(double wait_seconds, double making_seconds) {
    if (wait_seconds <= 0) return false;
    lost_seconds += wait_seconds;
    if (lost_seconds < making_seconds) return false;
    lost_seconds = 0;
    return true;
  }
};

using ModelRef = std::shared_ptr<Model>;

}  // namespace gpuyard::server
