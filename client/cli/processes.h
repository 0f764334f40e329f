// What the lease commands need of processes: facts from /proc, and help in starting one.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "common/process_identity.h"
#include "common/unique_fd.h"

namespace gpuyard::cli {

// The parent first, as far as this process can see.
std::vector<ProcessStatus> Ancestors();
// Those that have not ended.
std::vector<ProcessStatus> LiveChildren(pid_t parent);
std::vector<pid_t> AllProcesses();

// A /proc file of words that each end in a zero byte: "cmdline" or "environ".
std::vector<std::string> ProcessWords(pid_t pid, const char* file);
// Where a link such as "exe" or "fd/1" points: a path, or the like of "pipe:[71]". Empty if hidden.
std::string ProcessLink(pid_t pid, const std::string& link);
std::vector<int> OpenDescriptors(pid_t pid);

struct Fork {
  pid_t child = 0;  // 0 in the child.
  UniqueFd socket;  // It carries whole messages to the other process, and closes at exec.
};

absl::StatusOr<Fork> ForkWithSocket();

// As exec takes them.
std::vector<char*> NullEnded(std::vector<std::string>& words);

// For a helper process, which must not keep its starter's pipes and locks open.
void CloseDescriptorsExcept(std::initializer_list<int> kept);

}  // namespace gpuyard::cli
