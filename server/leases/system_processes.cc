#include "server/leases/system_processes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <dirent.h>

#include <algorithm>
#include <csignal>
#include <ctime>

namespace gpuyard::server {
namespace {

// A child that is seen between fork and exec has yet to get its name and environment. Those that
// started before the time that this gives, in clock ticks since boot, are taken to have them.
uint64_t SettledBefore() {
  constexpr time_t kSettlingSeconds = 2;
  timespec since_boot{};
  clock_gettime(CLOCK_BOOTTIME, &since_boot);
  return std::max<time_t>(0, since_boot.tv_sec - kSettlingSeconds) * sysconf(_SC_CLK_TCK);
}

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
  return SeenProcess{
      {status->start_time, pid}, status->parent, status->cpu_seconds, std::move(status->name)};
}

// As with hidepid=1, or when the server is out of descriptors. That must not pass for its death.
bool IsUnreadable(int32_t pid) {
  return ReadProcFile(absl::StrCat(pid, "/stat")).empty() &&
         access(absl::StrCat("/proc/", pid).c_str(), F_OK) == 0;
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
  if (!process.lease_id.empty() || !process.visible_devices.empty()) {
    process.uid = RealUidOf(process.key.pid);
  }
}

}  // namespace

Processes::Sight SystemProcesses::Look(ProcessKey key) const {
  if (const std::optional<SeenProcess> process = SeeProcess(key.pid)) {
    return process->key == key ? Sight::kAlive : Sight::kGone;
  }
  // With hidepid=2, /proc leaves out other users' processes.
  const bool unlisted = access(absl::StrCat("/proc/", key.pid).c_str(), F_OK) != 0 &&
                        kill(key.pid, 0) != 0 && errno == EPERM;
  return unlisted || IsUnreadable(key.pid) ? Sight::kHidden : Sight::kGone;
}

ProcessTable SystemProcesses::Scan(const ScanScope& scope) {
  // These come before the listing, which therefore has the children of any that are found dead.
  for (const int32_t pid : scope.watched) {
    if (const auto known = entries_.find(pid); known != entries_.end()) Update(known->second);
  }
  constexpr int kMostListings = 3;
  for (int listing = 0; listing < kMostListings; ++listing) {
    if (ListAgain()) break;
  }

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

void SystemProcesses::Update(Entry& entry) {
  if (!entry.process.has_value()) return;
  const std::optional<SeenProcess> now = SeeProcess(entry.process->key.pid);
  if (!now.has_value() && IsUnreadable(entry.process->key.pid)) return;
  if (!now.has_value() || now->key != entry.process->key) return entry.process.reset();
  entry.process->parent = now->parent;
  entry.process->cpu_seconds = now->cpu_seconds;
  entry.process->name = now->name;
}

bool SystemProcesses::ListAgain() {
  const std::map<int32_t, ino_t> inodes = ListProc();
  if (inodes.empty()) return false;  // /proc could not be opened.
  std::erase_if(entries_, [&](const auto& known) { return !inodes.contains(known.first); });
  const uint64_t settled_before = SettledBefore();
  bool complete = true;
  for (const auto& [pid, inode] : inodes) {
    Entry& entry = entries_[pid];
    if (entry.inode == inode && entry.settled) continue;
    std::optional<SeenProcess> process = SeeProcess(pid);
    if (!process.has_value() && IsUnreadable(pid)) continue;
    complete = complete && process.has_value();
    const bool settled = !process.has_value() || process->key.start_time < settled_before;
    entry = {inode, std::move(process), settled};
  }
  return complete;
}

}  // namespace gpuyard::server
