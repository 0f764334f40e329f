#include "server/leases/family.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "common/lease_processes.h"

namespace gpuyard::server {
namespace {

// The children of the holder and of the askers, without the askers themselves.
std::vector<ProcessKey> Offspring(const Family& family, const ProcessTable& table) {
  std::vector<ProcessKey> offspring;
  const auto add_children = [&](ProcessKey parent) {
    for (const ProcessKey child : table.Children(parent)) {
      if (!family.askers.contains(child)) offspring.push_back(child);
    }
  };
  if (family.holder.has_value()) add_children(*family.holder);
  std::ranges::for_each(family.askers, add_children);
  return offspring;
}

std::set<ProcessKey> WithDescendants(std::vector<ProcessKey> roots, const ProcessTable& table) {
  std::set<ProcessKey> all;
  while (!roots.empty()) {
    const ProcessKey process = roots.back();
    roots.pop_back();
    if (!table.Has(process) || !all.insert(process).second) continue;
    if (table.Find(process.pid)->name == kRunnerName) continue;
    const std::vector<ProcessKey> children = table.Children(process);
    roots.insert(roots.end(), children.begin(), children.end());
  }
  return all;
}

const SeenProcess* FirstAtWork(const std::set<ProcessKey>& processes, const ProcessTable& table) {
  for (const ProcessKey key : processes) {
    const SeenProcess* process = table.Find(key.pid);
    if (table.Has(key) && !IsBackgroundService(process->name)) return process;
  }
  return nullptr;
}

// Such as `(train &)`, which is an orphan before anyone can see it as the shell's.
bool IsStrayJob(const Family& shell, const SeenProcess& process, const ProcessTable& table,
                std::span<const std::string> uuids) {
  const auto is_visible = [&](const std::string& uuid) {
    return absl::StrContains(process.visible_devices, uuid);
  };
  if (process.key <= shell.since || !process.lease_id.empty() ||
      std::ranges::none_of(uuids, is_visible)) {
    return false;
  }
  // Other shells' programs may name the same GPU. An orphan goes to init, or to another ancestor.
  const std::vector<ProcessKey> ancestors = table.Ancestry(shell.holder->pid);
  return process.parent != shell.holder->pid &&
         (process.parent == 1 ||
          std::ranges::count(ancestors, process.parent, &ProcessKey::pid) > 0);
}

// `askers` are those of the shell's next request, from the youngest.
void CloseJobs(Family& family, const ProcessTable& table, std::span<const ProcessKey> askers) {
  family.until = std::min(family.until, {table.newest().start_time, table.newest().pid + 1});
  // What the shell started in order to ask, such as a pipeline, is not a job.
  for (const ProcessKey asker : askers) {
    if (asker > family.since) family.until = std::min(family.until, asker);
  }
  // A subshell that asked before, and lives on beside the one that asks now, is a job.
  std::erase_if(family.askers, [&](ProcessKey earlier) {
    if (std::ranges::count(askers, earlier) > 0) return false;
    family.members.insert(earlier);
    return true;
  });
  std::vector<ProcessKey> too_young = Offspring(family, table);
  std::erase_if(too_young, [&](ProcessKey child) { return child < family.until; });
  for (const ProcessKey process : WithDescendants(std::move(too_young), table)) {
    family.members.erase(process);
  }
}

}  // namespace

Family::Changes Family::Follow(const ProcessTable& table, const std::set<ProcessKey>& given) {
  std::erase_if(askers, [&](ProcessKey asker) { return !table.Has(asker); });
  std::vector<ProcessKey> roots = Offspring(*this, table);
  std::erase_if(roots, [&](ProcessKey child) { return child <= since || child >= until; });
  roots.insert(roots.end(), members.begin(), members.end());
  const std::set<ProcessKey> old_members =
      std::exchange(members, WithDescendants(std::move(roots), table));

  std::vector<ProcessKey> first_heirs(given.begin(), given.end());
  first_heirs.insert(first_heirs.end(), heirs.begin(), heirs.end());
  const std::set<ProcessKey> old_heirs =
      std::exchange(heirs, WithDescendants(std::move(first_heirs), table));
  return {.joined = !std::ranges::includes(old_members, members) ||
                    !std::ranges::includes(old_heirs, heirs),
          .member_ended = !std::ranges::includes(members, old_members)};
}

std::set<ProcessKey> Family::FindMarked(const ProcessTable& table, std::string_view lease_id,
                                        std::span<const std::string> uuids) const {
  std::set<ProcessKey> marked;
  if (!holder.has_value() || holder_uid < 0) return marked;
  for (const int32_t pid : table.marked()) {
    const SeenProcess& process = *table.Find(pid);
    // Everybody can list a lease's id, so it proves nothing about another user's process.
    if (process.uid != holder_uid || IsBackgroundService(process.name)) continue;
    if (process.lease_id == lease_id || (of_shell && IsStrayJob(*this, process, table, uuids))) {
      marked.insert(process.key);
    }
  }
  return marked;
}

const SeenProcess* Family::Keeper(const ProcessTable& table) const {
  const SeenProcess* heir = FirstAtWork(heirs, table);
  return heir == nullptr && has_command ? FirstAtWork(members, table) : heir;
}

const SeenProcess* Family::AnyJob(const ProcessTable& table) const {
  const SeenProcess* member = FirstAtWork(members, table);
  return member == nullptr ? FirstAtWork(heirs, table) : member;
}

bool Family::AddCommand(ProcessKey command, bool alive) {
  const bool first = !std::exchange(has_command, true);
  if (first) {
    // The holder's later children count, since it may have had the command's orphans sent to it.
    members.clear();
    since = command;
  }
  return (alive && members.insert(command).second) || first;
}

void Family::StartShellJobs(const ProcessTable& table, int32_t asker,
                            std::span<Family* const> earlier) {
  std::vector<ProcessKey> chain = table.Ancestry(asker);
  const auto shell = std::ranges::find(chain, *holder);
  chain.erase(shell == chain.end() ? chain.begin() : shell, chain.end());
  for (Family* family : earlier) CloseJobs(*family, table, chain);
  askers = {chain.begin(), chain.end()};
  since = table.newest();
  of_shell = true;
}

double Family::CpuSeconds(const ProcessTable& table) const {
  const auto of = [&](ProcessKey key) {
    return table.Has(key) ? table.Find(key.pid)->cpu_seconds : 0;
  };
  double seconds = holder.has_value() ? of(*holder) : 0;
  for (const ProcessKey member : members) seconds += of(member);
  for (const ProcessKey heir : heirs) seconds += members.contains(heir) ? 0 : of(heir);
  return seconds;
}

}  // namespace gpuyard::server
