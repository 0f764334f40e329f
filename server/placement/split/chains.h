// Finds the tasks that can be divided alike, so that each device works through its own pieces of
// them with no exchange.
#pragma once

#include <map>
#include <vector>

#include "server/placement/constraints.h"
#include "server/placement/split/cut.h"

namespace gpuyard::server {

struct Chain {
  struct Share {
    int32_t device;
    Range range;
  };

  std::map<int32_t, Division> members;  // By task. Their cuts have one length.
  std::vector<Share> shares;
};

// Says which tasks of a graph may be split, and over which kind of device.
class SplitRules {
 public:
  SplitRules(const Graph& graph, const Constraints& constraints, const PlanOptions& options,
             const Machine& machine);

  // The usable devices of one kind that it may be spread over; none if it is pinned or colocated.
  const std::vector<int32_t>& DevicesFor(const Task& task) const;
  // Where its result will first be, or kNone if that is the placer's to say.
  int32_t KnownDevice(const Task& task) const;
  bool IsMovable(const Task& task) const;

  const PlanOptions& options() const { return options_; }
  const Machine& machine() const { return machine_; }

 private:
  const Constraints& constraints_;
  const PlanOptions& options_;
  const Machine& machine_;
  std::vector<int32_t> group_sizes_;
  std::vector<int32_t> gpus_;
  std::vector<int32_t> cpus_;
  std::vector<int32_t> none_;
};

// How far to spread a program.
struct Spread {
  std::vector<int32_t> devices;
  // For each memory, the bytes that the job may use. Empty if the aim is speed, and not to fit.
  std::vector<int64_t> room;
  int32_t rounds = 1;  // The parts that each device runs, one after another.

  bool to_fit() const { return !room.empty(); }
};

// Whether a task is a product whose time could repay a split.
bool IsLargeProduct(const Task& task);

std::vector<Chain> FindChains(const Program& program, const SplitRules& rules,
                              const Spread& spread);

// Divides once more, on their own devices, the parts that need too much of a GPU's room.
std::vector<Chain> FindTiles(const Program& program, const Machine& machine,
                             const std::vector<int64_t>& room);

}  // namespace gpuyard::server
