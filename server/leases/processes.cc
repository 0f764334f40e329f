#include "server/leases/processes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <dirent.h>
#include <unistd.h>

#include <csignal>

#include "server/base/executor.h"

namespace gpuyard::server {
namespace {

// A child that is seen between fork and exec has yet to get its name and environment.
constexpr std::chrono::seconds kProcessSettlingTime{2};

// Each process's inode in /proc, which a later one with the same PID does not get.
std::map<int32_t, ino_t> ListProc() {
  std::map<int32_t, ino_t> inodes;
  DIR* folder = opendir("/proc");
  if (folder == nullptr) return inodes;
  while (const dirent* entry = readdir(folder)) {
    if (int32_t pid = 0; absl::SimpleAtoi(entry->d_name, &pid)) inodes[pid] = entry->d_ino;
  }
  closedir(folder);
  return inodes;
}

std::optional<SeenProcess> SeeProcess(int32_t pid) {
  std::optional<ProcessStatus> status = ReadProcessStatus(pid);
  if (!status.has_value()) return std::nullopt;
  return SeenProcess{{status->start_time, pid},
                     status->parent,
                     status->cpu_seconds,
                     std::move(status->name)};
}

void ReadMarks(SeenProcess& process) {
  const std::string environment = ReadProcFile(absl::StrCat(process.key.pid, "/environ"));
  for (std::string_view setting : absl::StrSplit(environment, '\0')) {
    if (absl::ConsumePrefix(&setting, "GPUYARD_LEASE_ID=")) {
      process.lease_id = setting;
    } else if (absl::ConsumePrefix(&setting, "CUDA_VISIBLE_DEVICES=")) {
      process.visible_devices = setting;
    }
  }
}

// It reads only what is new or watched, since a machine may have thousands of processes.
class SystemProcesses final : public Processes {
 public:
  ProcessIdentity Self() const override { return self_; }
  WallTime WallNow() const override { return std::chrono::system_clock::now(); }

  Sight Look(ProcessKey key) const override {
    if (const std::optional<SeenProcess> process = SeeProcess(key.pid)) {
      return process->key == key ? Sight::kAlive : Sight::kGone;
    }
    // With hidepid, /proc leaves out other users' processes.
    const bool listed = !ReadProcFile(absl::StrCat(key.pid, "/stat")).empty();
    return !listed && kill(key.pid, 0) != 0 && errno == EPERM ? Sight::kHidden : Sight::kGone;
  }

  ProcessTable Scan(const ScanScope& scope) override {
    // These come before the listing, which therefore has the children of any that are found dead.
    for (const int32_t pid : scope.watched) {
      if (const auto known = entries_.find(pid); known != entries_.end()) Update(known->second);
    }
    constexpr int kMostListings = 3;
    for (int listing = 0; listing < kMostListings && !ListAgain();) ++listing;

    std::vector<SeenProcess> processes;
    processes.reserve(entries_.size());
    for (auto& [pid, entry] : entries_) {
      if (!entry.process.has_value()) continue;
      if (!entry.marks_read && entry.process->key.start_time >= scope.marks_from) {
        ReadMarks(*entry.process);
        entry.marks_read = true;
      }
      processes.push_back(*entry.process);
    }
    return ProcessTable(std::move(processes));
  }

 private:
  struct Entry {
    ino_t inode = 0;
    std::optional<SeenProcess> process;  // Empty for a zombie.
    Clock::time_point settles;
    bool marks_read = false;
  };

  static void Update(Entry& entry) {
    if (!entry.process.has_value()) return;
    const std::optional<SeenProcess> now = SeeProcess(entry.process->key.pid);
    if (!now.has_value() || now->key != entry.process->key) return entry.process.reset();
    entry.process->parent = now->parent;
    entry.process->cpu_seconds = now->cpu_seconds;
    entry.process->name = now->name;
  }

  // False if a process ended while it was being read, and so may have left an unlisted child.
  bool ListAgain() {
    const std::map<int32_t, ino_t> inodes = ListProc();
    // Most likely the server is out of descriptors, which must not pass for the death of all.
    if (inodes.empty()) return false;
    std::erase_if(entries_, [&](const auto& known) { return !inodes.contains(known.first); });
    const Clock::time_point now = Clock::now();
    bool complete = true;
    for (const auto& [pid, inode] : inodes) {
      Entry& entry = entries_[pid];
      if (entry.inode == inode && (now >= entry.settles || !entry.process.has_value())) continue;
      std::optional<SeenProcess> process = SeeProcess(pid);
      complete = complete && process.has_value();
      const bool same = process.has_value() && entry.process.has_value() &&
                        process->key == entry.process->key;
      entry = {inode, std::move(process), same ? entry.settles : now + kProcessSettlingTime};
    }
    return complete;
  }

  const ProcessIdentity self_{BootId(), OwnPidNamespace(), getpid()};
  std::map<int32_t, Entry> entries_;
};

}  // namespace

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
  for (const SeenProcess* process = Find(pid); process != nullptr; process = Find(process->parent)) {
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

std::unique_ptr<Processes> MakeSystemProcesses() { return std::make_unique<SystemProcesses>(); }

}  // namespace gpuyard::server
