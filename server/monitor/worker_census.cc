#include "server/monitor/worker_census.h"

#include <algorithm>

#include "server/leases/privacy.h"

namespace gpuyard::server {
namespace {

// The driver may go on listing a worker, and counting its memory, for a moment after its exit.
constexpr std::chrono::seconds kLinger{2};
// Longer than a sample that is still used can have taken.
constexpr std::chrono::minutes kRemembered{1};
// An empty GPU shows a few MiB as used, and no context is this small.
constexpr int64_t kBookkeepingBytes = int64_t{32} << 20;

}  // namespace

WorkerLauncher WorkerCensus::Watch(WorkerLauncher launcher) {
  return
      [this, launcher = std::move(launcher)](const DeviceInfo& device, WorkerLink::Events events) {
        if (!device.card.has_value()) return launcher(device, std::move(events));
        const std::string& card = device.card->uuid;
        Life* life = &lives_.emplace_back(Life{.card = card, .earlier_pids = last_pids_[card]});
        events.on_stage_done = [this, life, next = std::move(events.on_stage_done)](
                                   Lane lane, StageDone done) {
          if (!life->first_answer.has_value()) life->first_answer = executor_.Now();
          next(lane, std::move(done));
        };
        events.on_exit = [this, life, next = std::move(events.on_exit)](const std::string& ending) {
          life->exit = executor_.Now();
          next(ending);
        };
        absl::StatusOr<std::unique_ptr<WorkerLink>> link = launcher(device, std::move(events));
        if (link.ok()) {
          life->pid = (*link)->pid();
        } else {
          lives_.pop_back();
        }
        return link;
      };
}

void WorkerCensus::Classify(const std::string& card, const GpuSample& sample,
                            Clock::time_point asked, GpuReading& reading) {
  lives_.remove_if([&](const Life& it) { return it.exit && asked - *it.exit > kRemembered; });
  std::optional<int64_t> listed_bytes;
  bool lists_worker = false;
  if (sample.processes.has_value()) {
    LearnAliases(card, *sample.processes, asked);
    listed_bytes = 0;
    reading.processes = std::vector<GpuProcess>();
    for (const SampledProcess& process : *sample.processes) {
      using enum GpuProcess::Kind;
      const bool ours = IsWorker(process.pid, asked);
      const GpuProcess::Kind kind = process.is_display ? kDisplay : kCompute;
      reading.processes->push_back({process.pid, ours ? kWorker : kind, process.memory_bytes,
                                    process.user, ProgramName(process.command),
                                    process.command_line});
      lists_worker = lists_worker || ours;
      if (ours || !listed_bytes.has_value()) continue;
      listed_bytes = process.memory_bytes.has_value()
                         ? std::optional(*listed_bytes + *process.memory_bytes)
                         : std::nullopt;
    }
  }
  // The card's total is read at another moment than the list, so a worker's part of it is unknown.
  const bool total_may_be_ours = std::ranges::any_of(lives_, [&](const Life& it) {
    return it.card == card && (!it.exit || asked - *it.exit < kLinger);
  });
  const bool more_than_listed =
      sample.used_bytes &&
      (!listed_bytes || *sample.used_bytes - *listed_bytes > kBookkeepingBytes);
  if (!more_than_listed || lists_worker) {
    reading.outside_bytes = listed_bytes;
  } else if (!total_may_be_ours) {
    reading.outside_bytes = sample.used_bytes;
  }
}

// A worker is among the unseen processes that came between its start and its first answer.
void WorkerCensus::LearnAliases(const std::string& card,
                                const std::vector<SampledProcess>& processes,
                                Clock::time_point asked) {
  std::set<int32_t>& pids = last_pids_[card];
  pids.clear();
  for (const SampledProcess& process : processes) pids.insert(process.pid);
  for (Life& life : lives_) {
    if (life.card != card || life.aliases_final || (life.exit && asked > *life.exit)) continue;
    driver_uses_our_pids_ = driver_uses_our_pids_ || pids.contains(life.pid);
    for (const SampledProcess& process : processes) {
      if (process.command.empty() && !process.is_display &&
          !life.earlier_pids.contains(process.pid)) {
        life.aliases.insert(process.pid);
      }
    }
    life.aliases_final = life.first_answer && asked > *life.first_answer;
  }
}

bool WorkerCensus::IsWorker(int32_t pid, Clock::time_point asked) const {
  return std::ranges::any_of(lives_, [&](const Life& life) {
    const bool by_alias = !driver_uses_our_pids_ && life.aliases.contains(pid);
    // Several aliases include an outside program, which must not hide behind a worker that is gone.
    const bool may_linger = pid == life.pid || life.aliases.size() == 1;
    return (pid == life.pid || by_alias) &&
           (!life.exit || asked < *life.exit + (may_linger ? kLinger : Clock::duration()));
  });
}

}  // namespace gpuyard::server
