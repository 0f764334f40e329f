// The processes that work under a lease. They are remembered from one look to the next, since an
// orphan no longer shows whose child it was.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "server/leases/processes.h"

namespace gpuyard::server {

struct Family {
  struct Changes {
    bool joined = false;
    bool member_ended = false;
  };

  // Forgets the dead, and takes in the newly born and the `given`, which become heirs.
  Changes Follow(const ProcessTable& table, const std::set<ProcessKey>& given);

  // The holder's user's processes whose environments show that they were given the lease.
  std::set<ProcessKey> FindMarked(const ProcessTable& table, std::string_view lease_id,
                                  std::span<const std::string> uuids) const;

  bool Has(ProcessKey process) const {
    return members.contains(process) || heirs.contains(process);
  }
  // A process that keeps the lease alive without its holder. Null if there is none.
  const SeenProcess* Keeper(const ProcessTable& table) const;
  // The same, or else any member that may be at work.
  const SeenProcess* AnyJob(const ProcessTable& table) const;

  // Returns whether anything changed. `alive` is false for one that has ended already.
  bool AddCommand(ProcessKey command, bool alive);

  // A shell asks for a lease through `asker`, which may be 0. The jobs that it starts from now on
  // are this lease's, and no longer those of its `earlier` ones.
  void StartShellJobs(const ProcessTable& table, int32_t asker, std::span<Family* const> earlier);

  // That of the holder, the members and the heirs.
  double CpuSeconds(const ProcessTable& table) const;

  std::optional<ProcessKey> holder;  // Empty if there is none that the server can see.
  int64_t holder_uid = -1;
  // The processes that descend from the holder or its command.
  std::set<ProcessKey> members;
  // The processes that were given the lease, whoever started them, and their descendants.
  std::set<ProcessKey> heirs;
  // The processes through which a shell asked. They may go on to start its jobs.
  std::set<ProcessKey> askers;
  // Children of the holder and the askers are members if they were born between these.
  ProcessKey since;
  ProcessKey until = {.start_time = INT64_MAX};
  bool of_shell = false;
  bool has_command = false;  // Then the members keep the lease alive.
};

}  // namespace gpuyard::server
