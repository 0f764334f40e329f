#include "client/cli/lease_heirs.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>

#include "client/cli/lease_request.h"
#include "client/cli/processes.h"
#include "client/cpp/gpu_numbers.h"
#include "common/lease_processes.h"

namespace gpuyard::cli {
namespace {

// A new process may yet change its user, or run another program of the same name.
constexpr std::chrono::seconds kSettlingTime(2);
constexpr int kMostListings = 4;
constexpr std::string_view kVisibleDevices = "CUDA_VISIBLE_DEVICES=";

bool StartedAfter(const ProcessStatus& process, const ProcessStatus& other) {
  return std::pair(process.start_time, process.pid) > std::pair(other.start_time, other.pid);
}

// The auxiliary vector holds random addresses, which a fork keeps and an exec replaces.
std::string Fingerprint(pid_t pid) {
  const std::string vector = ReadProcFile(absl::StrCat(pid, "/auxv"));
  return vector.empty() ? "" : vector + ReadProcFile(absl::StrCat(pid, "/cmdline"));
}

bool NamesGpu(const std::string& text, const HeirFinder::Grant& grant) {
  return std::ranges::any_of(
      grant.uuids, [&](const std::string& uuid) { return absl::StrContains(text, uuid); });
}

// A subshell's siblings have its fingerprint too, and were not given its lease.
std::string ShellFingerprint(const HeirFinder::Origin& origin) {
  if (!origin.of_shell || origin.holders.empty() || origin.holders[0].only_forked) return "";
  return Fingerprint(origin.holders[0].pid);
}

}  // namespace

HeirFinder::HeirFinder(Origin origin)
    : origin_(std::move(origin)),
      own_program_(ProcessLink(getpid(), "exe")),
      holder_program_(origin_.holders.empty() ? "" : ProcessLink(origin_.holders[0].pid, "exe")),
      shell_fingerprint_(ShellFingerprint(origin_)) {}

std::vector<ProcessStatus> HeirFinder::Find(const Grant& grant) {
  // This comes first, so that the listing has every child that a dead holder started.
  holder_lives_ = std::ranges::any_of(origin_.holders, [](const ProcessStatus& holder) {
    const std::optional<ProcessStatus> now = ReadProcessStatus(holder.pid);
    return now.has_value() && now->start_time == holder.start_time;
  });
  for (int listing = 0; listing < kMostListings; ++listing) {
    if (Refresh(grant)) break;
  }

  const std::set<pid_t> askers = FindAskers();
  std::vector<Process*> oldest_first;
  for (auto& [pid, process] : processes_) {
    if (process.candidate) oldest_first.push_back(&process);
  }
  std::ranges::sort(oldest_first, [](const Process* one, const Process* other) {
    return StartedAfter(other->status, one->status);
  });
  std::set<pid_t> heirs;
  std::vector<ProcessStatus> roots;
  for (Process* process : oldest_first) {
    const ProcessStatus& status = process->status;
    const auto parent = processes_.find(status.parent);
    const bool has_parent = parent != processes_.end();
    process->of_holder |= IsHolder(status.parent) || (has_parent && parent->second.of_holder);
    if (askers.contains(status.pid) && process->mark != Mark::kLeaseId) {
      process->helped_to_ask = true;
      continue;
    }
    const bool of_heir = heirs.contains(status.parent);
    process->inherited |=
        of_heir && (parent->second.inherited || parent->second.mark >= Mark::kMention);
    if (!IsHeir(*process, grant)) continue;
    process->was_heir = true;
    heirs.insert(status.pid);
    if (!of_heir) roots.push_back(status);
  }
  if (HolderBecameJob(grant)) roots.push_back(origin_.holders[0]);
  return roots;
}

// A shell often runs its last command in its own process.
bool HeirFinder::HolderBecameJob(const Grant& grant) const {
  if (!origin_.of_shell || !holder_lives_) return false;
  const pid_t holder = origin_.holders[0].pid;
  if (ProcessLink(holder, "exe") == holder_program_) return false;
  const bool asks_again = std::ranges::any_of(processes_, [](const auto& entry) {
    return entry.second.asks_for_shell && entry.second.of_holder;
  });
  return !asks_again &&
         std::ranges::any_of(ProcessWords(holder, "environ"), [&](const std::string& text) {
           return NamesGpu(text, grant) || HasNumber(text);
         });
}

bool HeirFinder::multiplexer_runs() const {
  return std::ranges::any_of(processes_, [](const auto& entry) {
    const std::string& name = entry.second.status.name;
    return entry.second.ours && IsJobLauncher(name) && name != "atd";
  });
}

bool HeirFinder::Refresh(const Grant& grant) {
  const auto now = std::chrono::steady_clock::now();
  std::map<pid_t, Process> before = std::exchange(processes_, {});
  bool complete = true;
  for (const pid_t pid : AllProcesses()) {
    auto known = before.find(pid);
    // A machine may have thousands of processes, and few of them are ever of interest.
    if (known != before.end() && known->second.settled && !known->second.candidate) {
      processes_.insert(before.extract(known));
      continue;
    }
    std::optional<ProcessStatus> status = ReadProcessStatus(pid);
    if (!status.has_value()) {
      complete = false;
      // A zombie stays in the listing, and must not make each later one incomplete.
      processes_[pid] = {.status = {.pid = pid}, .settled = true};
      continue;
    }
    Process process{.first_seen = now};
    if (known != before.end() && known->second.status.start_time == status->start_time) {
      process = std::move(before.extract(known).mapped());
    }
    const bool renamed = process.status.name != status->name;
    process.status = *std::move(status);
    if (renamed || !process.settled) Read(process, grant);
    // Until the server has answered, the GPUs to look for are unknown.
    process.settled = !StartedAfter(process.status, origin_.starter) ||
                      (now - process.first_seen > kSettlingTime && !grant.uuids.empty());
    processes_[pid] = std::move(process);
  }
  for (const auto& [pid, ended] : before) {
    const bool had_gpu =
        ended.mark == Mark::kVisible || (ended.mark == Mark::kNumber && ended.was_heir);
    if (!had_gpu || ended.helped_to_ask || ended.is_gpuyard) continue;
    used_ = used_ || !IsBackgroundService(ended.status.name);
  }
  return complete;
}

void HeirFinder::Read(Process& process, const Grant& grant) const {
  const pid_t pid = process.status.pid;
  const bool young = StartedAfter(process.status, origin_.starter);
  if (!young && !IsJobLauncher(process.status.name)) return;
  // Other users can learn a lease's id and UUIDs, but they cannot join its holder's session.
  process.ours = process.ours || RealUidOf(pid) == getuid() ||
                 (origin_.session > 0 && getsid(pid) == origin_.session);
  process.candidate = young && process.ours;
  if (!process.candidate) return;

  const std::vector<std::string> words = ProcessWords(pid, "cmdline");
  if (words.empty()) return;  // It is exiting, or in the middle of an exec.
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  process.is_gpuyard = process.status.name == "gpuyard" || ProcessLink(pid, "exe") == own_program_;
  process.asks_for_shell = process.is_gpuyard && has("free-gpu");
  process.asks = process.asks_for_shell ||
                 (process.is_gpuyard && has("lease") && (has("run") || has("acquire")));
  // Python starts this once, and keeps it until it exits itself.
  process.is_python_helper = std::ranges::any_of(words, [](const std::string& word) {
    return word.starts_with("from multiprocessing.resource_tracker import");
  });
  // A program that has seen a variable may overwrite it, so firm evidence is kept.
  const Mark mark = MarkOf(process, words, grant);
  process.mark = process.mark >= Mark::kMention ? std::max(process.mark, mark) : mark;
}

HeirFinder::Mark HeirFinder::MarkOf(const Process& process, const std::vector<std::string>& words,
                                    const Grant& grant) const {
  const pid_t pid = process.status.pid;
  const std::vector<std::string> variables = ProcessWords(pid, "environ");
  if (std::ranges::count(variables, absl::StrCat(kLeaseIdVariable, "=", origin_.lease_id)) > 0) {
    return Mark::kLeaseId;
  }
  // A fork shows what the shell had at its start, which says nothing of this lease.
  if (origin_.of_shell && process.status.only_forked && !shell_fingerprint_.empty() &&
      Fingerprint(pid) == shell_fingerprint_) {
    return Mark::kFork;
  }
  const auto names_gpu = [&](const std::string& text) { return NamesGpu(text, grant); };
  // An argument counts too, as in `sh -c "sleep 9; CUDA_VISIBLE_DEVICES=... train"`.
  const auto shows_gpu = [&](const std::string& text) {
    return absl::StrContains(text, kVisibleDevices) && names_gpu(text);
  };
  if (std::ranges::any_of(variables, shows_gpu) || std::ranges::any_of(words, shows_gpu)) {
    return Mark::kVisible;
  }
  if (std::ranges::any_of(variables, names_gpu) || std::ranges::any_of(words, names_gpu)) {
    return Mark::kMention;
  }
  if (!origin_.numbers.empty()) {
    const auto shows_number = [&](std::string_view text) {
      for (size_t at = 0; (at = text.find(kVisibleDevices, at)) != std::string_view::npos; ++at) {
        const size_t end = text.find_first_not_of("0123456789,", at + kVisibleDevices.size());
        if (HasNumber(text.substr(at, end - at))) return true;
      }
      return false;
    };
    if (std::ranges::any_of(variables, shows_number) || std::ranges::any_of(words, shows_number)) {
      return Mark::kNumber;
    }
    const auto has_number = [&](const std::string& text) { return HasNumber(text); };
    const auto is_flag_with_number = [&](const std::string& flag, const std::string& value) {
      return flag.starts_with('-') && HasNumber(absl::StrCat(flag, " ", value));
    };
    if (std::ranges::any_of(variables, has_number) || std::ranges::any_of(words, has_number) ||
        std::ranges::adjacent_find(words, is_flag_with_number) != words.end()) {
      return Mark::kMention;
    }
  }
  // A program that sets its own title overwrites its environment with it.
  const bool unreadable = access(absl::StrCat("/proc/", pid, "/environ").c_str(), R_OK) != 0 ||
                          std::ranges::any_of(variables, [](const std::string& text) {
                            return !absl::StrContains(text, '=');
                          });
  if (unreadable && getsid(pid) == origin_.session) return Mark::kUnreadable;
  return Mark::kNone;
}

bool HeirFinder::HasNumber(std::string_view setting) const {
  const std::vector<std::string_view> numbers = internal::GpuNumbersIn(setting);
  return std::ranges::find_first_of(numbers, origin_.numbers) != numbers.end();
}

std::vector<pid_t> HeirFinder::Lineage(pid_t pid) const {
  std::vector<pid_t> lineage;
  for (auto next = processes_.find(pid);
       next != processes_.end() && next->second.candidate && lineage.size() < processes_.size();
       next = processes_.find(next->second.status.parent)) {
    // What a tmux server starts is no part of the command that started the server.
    if (!lineage.empty() && IsJobLauncher(next->second.status.name)) break;
    lineage.push_back(next->first);
  }
  return lineage;
}

// False for a process that another terminal or program of the user has started.
bool HeirFinder::IsRelated(pid_t pid) const {
  const pid_t adopter = processes_.at(Lineage(pid).back()).status.parent;
  if (adopter <= 1 || IsHolder(adopter) || processes_.at(pid).of_holder) return true;
  if (getsid(pid) == origin_.session) return true;
  const auto found = processes_.find(adopter);
  if (found == processes_.end()) return true;
  return found->second.status.name == "systemd" || IsJobLauncher(found->second.status.name);
}

// A command that waits for a GPU, and the scripts and filters around it, may still have that GPU's
// UUID in their environments. If they kept this lease, they would wait for themselves.
std::set<pid_t> HeirFinder::FindAskers() const {
  std::set<pid_t> askers;
  for (const auto& [pid, process] : processes_) {
    if (!process.asks) continue;
    const std::vector<pid_t> lineage = Lineage(pid);
    const bool for_holder =
        process.asks_for_shell && IsHolder(processes_.at(lineage.back()).status.parent);
    if (!for_holder && IsRelated(pid)) {
      // A job that asks for one more GPU keeps those that it has, but a mere subshell has none.
      for (const pid_t ancestor : lineage) {
        if (process.asks_for_shell && processes_.at(ancestor).mark == Mark::kFork) {
          askers.insert(ancestor);
        }
      }
      continue;
    }
    for (const auto& [other, unused] : processes_) {
      if (std::ranges::count(Lineage(other), lineage.back()) > 0) askers.insert(other);
    }
    AddPipeline(lineage.back(), askers);
  }
  return askers;
}

// Adds the commands after `writer` in a pipeline.
void HeirFinder::AddPipeline(pid_t writer, std::set<pid_t>& askers) const {
  const std::string pipe = ProcessLink(writer, "fd/1");
  if (!pipe.starts_with("pipe:")) return;
  for (const auto& [pid, process] : processes_) {
    if (process.candidate && ProcessLink(pid, "fd/0") == pipe && askers.insert(pid).second) {
      AddPipeline(pid, askers);
    }
  }
}

bool HeirFinder::IsHeir(const Process& process, const Grant& grant) const {
  const ProcessStatus& status = process.status;
  if (process.is_gpuyard || process.is_python_helper) return false;
  if (IsBackgroundService(status.name)) {
    // A tmux server's child has the server's name until it runs its command.
    const auto parent = processes_.find(status.parent);
    return IsJobLauncher(status.name) && status.only_forked && !process.settled &&
           parent != processes_.end() && parent->second.status.name == status.name;
  }
  if (process.inherited || process.mark == Mark::kLeaseId) return true;
  // `free-gpu` gives out no lease id, so its UUIDs must count wherever they turn up.
  if (process.mark == Mark::kVisible && origin_.of_shell) return true;
  if (process.mark >= Mark::kMention) return IsRelated(status.pid);

  // The rest is weak evidence. What starts after the shell's next request is that lease's job,
  // unless the shell has gone without ever using this one.
  const bool in_time = !grant.superseded.has_value() || status.start_time <= *grant.superseded;
  if (process.helped_to_ask && holder_lives_) return false;
  if (!in_time && (holder_lives_ || used_)) return false;
  if (process.mark != Mark::kNone) return true;
  if (!origin_.of_shell || !process.of_holder) return false;
  // A server that sees the shell follows its children itself.
  return holder_lives_ ? !grant.server_sees_holder : status.only_forked;
}

bool HeirFinder::IsHolder(pid_t pid) const {
  return holder_lives_ && std::ranges::count(origin_.holders, pid, &ProcessStatus::pid) > 0;
}

}  // namespace gpuyard::cli
