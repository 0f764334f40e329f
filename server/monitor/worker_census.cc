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
// An MPS server holds some tens of MiB itself. More is the memory of clients that are not listed.
constexpr int64_t kMostIdleMpsBytes = int64_t{128} << 20;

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
      reading.processes->push_back({process.pid, KindOf(process, asked), process.memory_bytes,
                                    process.user, ProgramName(process.command),
                                    process.command_line});
    }
    const Unlisted unlisted = CountUnlisted(card, asked);
    const bool clear_of_mps = LookBehindMps(unlisted, *reading.processes);
    const bool clear_of_anonymous = SortOutAnonymous(card, unlisted, *reading.processes);
    for (const GpuProcess& process : *reading.processes) {
      const bool ours = process.kind == GpuProcess::Kind::kWorker;
      lists_worker = lists_worker || ours;
      if (ours || !listed_bytes.has_value()) continue;
      listed_bytes = process.memory_bytes.has_value()
                         ? std::optional(*listed_bytes + *process.memory_bytes)
                         : std::nullopt;
    }
    if (!clear_of_mps || !clear_of_anonymous) return;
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

GpuProcess::Kind WorkerCensus::KindOf(const SampledProcess& process,
                                      Clock::time_point asked) const {
  using enum GpuProcess::Kind;
  if (IsWorker(process.pid, asked)) return kWorker;
  if (process.is_mps_server) return kMpsServer;
  return process.is_display ? kDisplay : kCompute;
}

WorkerCensus::Unlisted WorkerCensus::CountUnlisted(const std::string& card,
                                                   Clock::time_point asked) const {
  const auto is_listed = [&](int32_t pid) { return last_pids_.at(card).contains(pid); };
  Unlisted unlisted;
  for (const Life& life : lives_) {
    if (life.card != card || (life.exit && asked > *life.exit + kLinger) || is_listed(life.pid) ||
        std::ranges::any_of(life.aliases, is_listed)) {
      continue;
    }
    const bool has_context = !life.exit && life.first_answer && asked > *life.first_answer;
    unlisted.least += has_context ? 1 : 0;
    ++unlisted.most;
  }
  return unlisted;
}

bool WorkerCensus::LookBehindMps(Unlisted unlisted, std::vector<GpuProcess>& processes) {
  const auto server = std::ranges::find(processes, GpuProcess::Kind::kMpsServer, &GpuProcess::kind);
  if (server == processes.end()) return true;
  if (unlisted.most > 0) return false;
  if (server->memory_bytes > kMostIdleMpsBytes) {
    server->kind = GpuProcess::Kind::kCompute;
    server->untraceable = true;
  }
  return true;
}

bool WorkerCensus::SortOutAnonymous(const std::string& card, Unlisted unlisted,
                                    std::vector<GpuProcess>& processes) {
  if (driver_uses_our_pids_) return true;
  std::vector<GpuProcess*> anonymous;
  for (GpuProcess& process : processes) {
    if (process.pid != kAnonymousPid || process.kind != GpuProcess::Kind::kCompute) continue;
    process.untraceable = true;
    anonymous.push_back(&process);
  }
  // The others' are those whose sizes have not changed, and then the oldest.
  std::vector<std::optional<int64_t>>& sizes = anonymous_sizes_[card];
  const auto is_unchanged = [&](const GpuProcess* it) {
    return std::ranges::count(sizes, it->memory_bytes) > 0;
  };
  const int64_t unchanged =
      std::stable_partition(anonymous.begin(), anonymous.end(), is_unchanged) - anonymous.begin();
  const int64_t ours =
      std::clamp<int64_t>(std::ssize(anonymous) - std::ssize(sizes), unlisted.least, unlisted.most);
  const int64_t others = std::max<int64_t>(0, std::ssize(anonymous) - ours);
  const bool is_clear = ours == 0 || others <= unchanged;
  // A guess must not pass for knowledge in the next round.
  sizes.assign(others, -1);
  for (int64_t i = 0; i < std::ssize(anonymous); ++i) {
    if (i >= others) anonymous[i]->kind = GpuProcess::Kind::kWorker;
    if (i < others && is_clear) sizes[i] = anonymous[i]->memory_bytes;
  }
  return is_clear;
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
      if (process.command.empty() && !process.is_display && process.pid != kAnonymousPid &&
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
