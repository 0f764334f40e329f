#include "server/commands/ready_commands.h"

#include <algorithm>

namespace gpuyard::server {

ReadyCommands::Shape ReadyCommands::ShapeOf(const CommandRecord& command) {
  const GpuWish& wish = command.spec.wish;
  return {{wish.count, wish.min_memory_bytes, wish.memory_bytes, wish.model, wish.devices},
          command.spec.time_limit.value_or(Clock::duration::max())};
}

void ReadyCommands::Insert(const CommandRecord& command) {
  groups_[ShapeOf(command)].ranks.insert(RankOf(command));
}

void ReadyCommands::Erase(const CommandRecord& command) {
  const auto group = groups_.find(ShapeOf(command));
  if (group == groups_.end()) return;
  group->second.ranks.erase(RankOf(command));
  if (group->second.ranks.empty()) groups_.erase(group);
}

void ReadyCommands::Refuse(const CommandRecord& command, std::string cause,
                           Clock::time_point until) {
  const auto group = groups_.find(ShapeOf(command));
  if (group == groups_.end()) return;
  group->second.refusal = std::move(cause);
  group->second.refused_until = until;
}

std::string_view ReadyCommands::Refusal(const CommandRecord& command) const {
  const auto refused = [](const auto& entry) { return !entry.second.refusal.empty(); };
  // A listing asks for every command, and most queues have one shape and no refusal.
  if (groups_.size() == 1 && !refused(*groups_.begin())) return {};
  const auto group = groups_.find(ShapeOf(command));
  return group == groups_.end() ? std::string_view() : group->second.refusal;
}

std::vector<int64_t> ReadyCommands::Window(size_t head, Clock::time_point now) const {
  std::set<CommandRank> first;
  std::set<CommandRank> candidates;
  const Wish* wish = nullptr;
  CommandRank best_of_wish;
  // The groups of one wish come together, with the shortest time limit first.
  for (const auto& [shape, group] : groups_) {
    if (now < group.refused_until) continue;
    for (const CommandRank& rank : group.ranks) {
      if (first.size() == head && rank > *first.rbegin()) break;
      first.insert(rank);
      if (first.size() > head) first.erase(std::prev(first.end()));
    }
    const CommandRank& leader = *group.ranks.begin();
    // An earlier command that asks for less time would fit wherever this one does.
    if (wish != nullptr && *wish == shape.first && best_of_wish < leader) continue;
    wish = &shape.first;
    best_of_wish = leader;
    candidates.insert(leader);
  }
  const size_t most = first.size() + kMaxBackfillCandidates;
  for (auto next = candidates.begin(); next != candidates.end() && first.size() < most; ++next) {
    first.insert(*next);
  }
  std::vector<int64_t> ids;
  ids.reserve(first.size());
  for (const CommandRank& rank : first) ids.push_back(rank.second);
  return ids;
}

}  // namespace gpuyard::server
