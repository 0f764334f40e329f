#pragma once

#include <list>
#include <map>
#include <set>

#include "server/leases/readings.h"
#include "server/pool/worker_link.h"
#include "server/protocol/samples.h"

namespace gpuyard::server {

// Tells this server's workers from the other processes on a GPU. In a container the driver may list
// them under the host's ids, all under one id, or not at all, and under MPS it may list only the
// MPS server. Use it only from the executor's actions.
class WorkerCensus {
 public:
  explicit WorkerCensus(Executor& executor) : executor_(executor) {}

  // A launcher whose workers are known here from their start until after their exit.
  WorkerLauncher Watch(WorkerLauncher launcher);

  // Sets a reading's processes and outside bytes, from a sample that was taken after `asked`.
  void Classify(const std::string& card, const GpuSample& sample, Clock::time_point asked,
                GpuReading& reading);

 private:
  struct Life {
    int32_t pid = 0;
    std::string card;
    std::optional<Clock::time_point> first_answer;  // By then it has its context.
    std::optional<Clock::time_point> exit;
    std::set<int32_t> earlier_pids;  // Those on the card when it started.
    std::set<int32_t> aliases;       // Those that may be its id outside this namespace.
    bool aliases_final = false;
  };

  // How many workers have a context on a card, but are not in its list under an id of their own.
  struct Unlisted {
    int64_t least = 0;
    int64_t most = 0;  // With those that are starting or have just ended.
  };

  GpuProcess::Kind KindOf(const SampledProcess& process, Clock::time_point asked) const;
  Unlisted CountUnlisted(const std::string& card, Clock::time_point asked) const;
  // These two correct the kinds, and return whether the workers' memory can be told from the rest.
  static bool LookBehindMps(Unlisted unlisted, std::vector<GpuProcess>& processes);
  bool SortOutAnonymous(const std::string& card, Unlisted unlisted,
                        std::vector<GpuProcess>& processes);
  void LearnAliases(const std::string& card, const std::vector<SampledProcess>& processes,
                    Clock::time_point asked);
  bool IsWorker(int32_t pid, Clock::time_point asked) const;

  Executor& executor_;
  std::list<Life> lives_;
  std::map<std::string, std::set<int32_t>> last_pids_;  // By card.
  // By card: the sizes of the other programs that were last listed as kAnonymousPid.
  std::map<std::string, std::vector<std::optional<int64_t>>> anonymous_sizes_;
  bool driver_uses_our_pids_ = false;  // Known once it has listed a worker under its own.
};

}  // namespace gpuyard::server
