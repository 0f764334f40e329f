// Finds a lease's heirs: the processes that were given it, wherever they are in the process tree.
// It reads their environments, so it must run as the lease's user.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/process_identity.h"

namespace gpuyard::cli {

class HeirFinder {
 public:
  struct Origin {
    std::string lease_id;
    // Only the processes that started after this one can have been given the lease.
    ProcessStatus starter;
    pid_t session = 0;
    std::vector<ProcessStatus> holders;
    bool of_shell = false;  // The first holder is a shell that got the lease from `free-gpu`.
    std::vector<std::string> numbers;  // Those by which its GPUs were handed out, if any.
  };

  // What the server has said of the lease.
  struct Grant {
    std::vector<std::string> uuids;
    bool server_sees_holder = true;
    // When the shell asked for its next lease, in clock ticks since boot.
    std::optional<uint64_t> superseded;
  };

  explicit HeirFinder(Origin origin);

  // Gives the heirs that live now, without those that descend from others.
  std::vector<ProcessStatus> Find(const Grant& grant);

  // The rest tell of the latest Find.
  bool holder_lives() const { return holder_lives_; }
  // A process has run with the GPUs in CUDA_VISIBLE_DEVICES, and has ended.
  bool used() const { return used_; }
  // The user has a tmux or screen server, which may be about to start a job.
  bool multiplexer_runs() const;

 private:
  // The evidence that a process was given the lease, from the weakest.
  enum class Mark : uint8_t {
    kNone,
    kFork,        // It is a copy of the shell, whose variables /proc does not show.
    kUnreadable,  // It is in the holder's session, and its environment cannot be read.
    kMention,     // A GPU is named among its arguments or variables.
    kNumber,      // A GPU's number is in its CUDA_VISIBLE_DEVICES, which anybody may have typed.
    kVisible,     // A UUID is in its CUDA_VISIBLE_DEVICES.
    kLeaseId,
  };

  struct Process {
    ProcessStatus status;
    std::chrono::steady_clock::time_point first_seen;
    bool ours = false;       // It has our user, or is in the holder's session.
    bool candidate = false;  // It is also young enough.
    bool settled = false;    // Only a change of its name is a reason to read it again.
    Mark mark = Mark::kNone;
    bool inherited = false;       // It descends from an heir.
    bool of_holder = false;       // It descends from the holder.
    bool is_gpuyard = false;      // It is our own command line program.
    bool asks_for_shell = false;  // It is `gpuyard free-gpu`.
    bool asks = false;            // It is that, or another command that waits for a lease.
    bool helped_to_ask = false;   // It has been seen as a part of such a command.
    bool was_heir = false;
    bool is_python_helper = false;
  };

  // Returns false if a process ended before it was read, and so may have left an unlisted child.
  bool Refresh(const Grant& grant);
  void Read(Process& process, const Grant& grant) const;
  Mark MarkOf(const Process& process, const std::vector<std::string>& words,
              const Grant& grant) const;
  bool HasNumber(std::string_view setting) const;
  // The process and its ancestors, as far as they are candidates.
  std::vector<pid_t> Lineage(pid_t pid) const;
  bool IsRelated(pid_t pid) const;
  std::set<pid_t> FindAskers() const;
  void AddPipeline(pid_t writer, std::set<pid_t>& askers) const;
  bool IsHeir(const Process& process, const Grant& grant) const;
  bool HolderBecameJob(const Grant& grant) const;
  bool IsHolder(pid_t pid) const;

  const Origin origin_;
  const std::string own_program_;
  const std::string holder_program_;
  // What the shell's forks share with it. Empty if other processes share that too.
  const std::string shell_fingerprint_;
  std::map<pid_t, Process> processes_;
  bool holder_lives_ = true;
  bool used_ = false;
};

}  // namespace gpuyard::cli
