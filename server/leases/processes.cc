#include "server/leases/processes.h"

#include <algorithm>

namespace gpuyard::server {

ProcessTable::ProcessTable(std::vector<SeenProcess> processes) {
  for (SeenProcess& process : processes) {
    const ProcessKey key = process.key;
    newest_ = std::max(newest_, key);
    by_parent_.emplace(process.parent, key);
    if (!process.lease_id.empty() || !process.visible_devices.empty()) marked_.push_back(key.pid);
    by_pid_.emplace(key.pid, std::move(process));
  }
}

const SeenProcess* ProcessTable::Find(int32_t pid) const {
  const auto found = by_pid_.find(pid);
  return found == by_pid_.end() ? nullptr : &found->second;
}

bool ProcessTable::Has(ProcessKey key) const {
  const SeenProcess* process = Find(key.pid);
  return process != nullptr && process->key == key;
}

std::vector<ProcessKey> ProcessTable::Ancestry(int32_t pid) const {
  std::vector<ProcessKey> ancestry;
  for (const SeenProcess* process = Find(pid); process != nullptr;
       process = Find(process->parent)) {
    // A parent that is younger than its child is another process with the same PID.
    if (!ancestry.empty() && process->key.start_time > ancestry.back().start_time) break;
    if (ancestry.size() == by_pid_.size()) break;
    ancestry.push_back(process->key);
  }
  return ancestry;
}

std::vector<ProcessKey> ProcessTable::Children(ProcessKey parent) const {
  std::vector<ProcessKey> children;
  if (!Has(parent)) return children;
  const auto [first, end] = by_parent_.equal_range(parent.pid);
  for (auto child = first; child != end; ++child) {
    if (child->second.start_time >= parent.start_time) children.push_back(child->second);
  }
  return children;
}

}  // namespace gpuyard::server
