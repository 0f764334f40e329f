// Which of a shell's earlier leases end when it asks again, as it does with `gpuyard free-gpu`.
//
// The server cannot see a shell's variables. A second request may be the next turn of a loop, or
// the shell may want both GPUs. So an earlier lease with no live job is judged by the evidence:
//
// - If a job has run on it, it ends at once.
// - If it is exported, a job may have been too short to be seen. It goes to whoever waits, unless a
//   later command shows that the shell still has it.
// - Otherwise the shell keeps it. Only a request of its own that would have to wait takes it over.
#pragma once

#include <functional>
#include <span>

#include "server/leases/lease_record.h"

namespace gpuyard::server {

// It chooses leases, and leaves the ending of them to its caller.
class ShellLeases {
 public:
  // Whether no process has the lease, or is on its GPUs.
  using IsIdle = std::function<bool(const LeaseRecord&)>;

  ShellLeases(const LeaseRecords& records, IsIdle is_idle)
      : records_(records), is_idle_(std::move(is_idle)) {}

  // The leases and requests that `next` may replace, oldest first.
  std::vector<LeaseRecord*> Earlier(const LeaseRecord& next) const;

  // Call it when `next` arrives.
  void NoteRequest(const LeaseRecord& next, std::span<const std::string> exported_uuids) const;
  // True until the watchers of the earlier leases have looked for jobs since then.
  bool AwaitsWatchers(const LeaseRecord& next) const;

  // The earlier leases that have no live job.
  std::vector<LeaseRecord*> Idle(const LeaseRecord& next) const;
  // Those of them that have had one.
  std::vector<LeaseRecord*> Finished(const LeaseRecord& next) const;
  // An earlier lease to give up because `next` cannot be served. Null if there is none.
  LeaseRecord* Spare(const LeaseRecord& next) const;
  // The exported leases that have been idle for long enough, and that someone waits for. Call it
  // in every round.
  std::vector<LeaseRecord*> Abandoned(std::span<LeaseRecord* const> queue,
                                      Clock::time_point now) const;

 private:
  bool CanEnd(const LeaseRecord& record) const;

  const LeaseRecords& records_;
  const IsIdle is_idle_;
};

}  // namespace gpuyard::server
