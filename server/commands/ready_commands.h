// One runner's commands that wait only for GPUs, and the choice of the few that request a lease.
// The lease queue looks at each of its requests in every round, so it must never get them all.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "server/commands/command_record.h"

namespace gpuyard::server {

// The lower goes first: by priority, and then by id.
using CommandRank = std::pair<int64_t, int64_t>;

inline CommandRank RankOf(const CommandRecord& command) {
  return {-int64_t{command.spec.priority}, command.id};
}

class ReadyCommands {
 public:
  static constexpr size_t kMaxBackfillCandidates = 16;

  void Insert(const CommandRecord& command);
  void Erase(const CommandRecord& command);

  // Leaves out all commands that ask for the same as this one, until that time.
  void Refuse(const CommandRecord& command, std::string cause, Clock::time_point until);
  // Why such commands were last refused. Empty if they were not, or have been accepted since.
  std::string_view Refusal(const CommandRecord& command) const;

  // The ids of the first `head` commands, and after them of those later ones that might fit where
  // no earlier one does, since they ask for other GPUs or for less time.
  std::vector<int64_t> Window(size_t head, Clock::time_point now) const;

 private:
  using Wish = std::tuple<int32_t, int64_t, int64_t, std::string, std::vector<std::string>>;
  using Shape = std::pair<Wish, Clock::duration>;  // With the time limit.

  struct Group {
    std::set<CommandRank> ranks;
    std::string refusal;
    Clock::time_point refused_until;
  };

  static Shape ShapeOf(const CommandRecord& command);

  std::map<Shape, Group> groups_;
};

}  // namespace gpuyard::server
