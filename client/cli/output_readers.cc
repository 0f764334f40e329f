#include "client/cli/output_readers.h"

#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <thread>

#include "client/cli/processes.h"
#include "client/cli/shells.h"

namespace gpuyard::cli {
namespace {

using Lineage = std::span<const ProcessStatus>;  // Each is the parent of the one before.

constexpr int kMaxFilters = 32;
constexpr std::chrono::seconds kLongestPipelineStart(5);

std::string OutputOf(pid_t pid) { return ProcessLink(pid, "fd/1"); }

// Both ends of a pipe have one name, but the link to a descriptor has its permissions.
bool HasReadingEnd(pid_t pid, const std::string& pipe) {
  if (!pipe.starts_with("pipe:")) return false;
  return std::ranges::any_of(OpenDescriptors(pid), [&](int fd) {
    struct stat link{};
    return ProcessLink(pid, absl::StrCat("fd/", fd)) == pipe &&
           lstat(absl::StrCat("/proc/", pid, "/fd/", fd).c_str(), &link) == 0 &&
           (link.st_mode & S_IRUSR) != 0;
  });
}

std::optional<size_t> FindAncestorWith(const std::string& pipe, Lineage ancestors) {
  std::optional<size_t> found;
  // Of several in a row, the others only inherited it.
  for (size_t i = 0; i < ancestors.size(); ++i) {
    if (HasReadingEnd(ancestors[i].pid, pipe)) {
      found = i;
    } else if (found) {
      break;
    }
  }
  return found;
}

// The next command of a pipeline that one of the ancestors has started.
std::optional<pid_t> FindFilter(const std::string& pipe, Lineage ancestors, pid_t writer) {
  for (const ProcessStatus& ancestor : ancestors) {
    if (IsShell(ancestor)) {
      for (const ProcessStatus& child : LiveChildren(ancestor.pid)) {
        if (child.pid != writer && HasReadingEnd(child.pid, pipe)) return child.pid;
      }
    }
    writer = ancestor.pid;
  }
  return std::nullopt;
}

bool IsAsleep(pid_t pid) {
  const std::optional<ProcessStatus> status = ReadProcessStatus(pid);
  return status && status->state == 'S';
}

// Which of the ancestors of `writer` its output reaches.
std::optional<size_t> FindReader(pid_t writer, Lineage ancestors) {
  const auto limit = std::chrono::steady_clock::now() + kLongestPipelineStart;
  std::string pipe = OutputOf(writer);
  for (int filters = 0; filters < kMaxFilters && pipe.starts_with("pipe:");) {
    const std::optional<size_t> found = FindAncestorWith(pipe, ancestors);
    if (found && !IsShell(ancestors[*found])) return found;
    // A shell that is building a pipeline also has the reading end, until it has forked the next
    // command. It does not sleep before then, so the order of these looks matters.
    const bool asleep = found && IsAsleep(ancestors[*found].pid);
    if (const std::optional<pid_t> filter = FindFilter(pipe, ancestors, writer)) {
      pipe = OutputOf(*filter);
      ++filters;
    } else if (!found || (asleep && HasReadingEnd(ancestors[*found].pid, pipe)) ||
               std::chrono::steady_clock::now() > limit) {
      return found;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<ProcessStatus> FindOutputReaders() {
  const std::vector<ProcessStatus> all = Ancestors();
  Lineage ancestors = all;
  std::optional<size_t> found = FindReader(getpid(), ancestors);
  std::vector<ProcessStatus> readers;
  while (found) {
    const ProcessStatus& reader = ancestors[*found];
    readers.push_back(reader);
    ancestors = ancestors.subspan(*found + 1);
    // A plain `( ... )` shares its parent's output, and holds a lease of its own.
    if (!reader.only_forked || !IsShell(reader) ||
        OutputOf(reader.pid) == OutputOf(reader.parent)) {
      break;
    }
    // Only within the same script.
    const auto script = std::ranges::find(ancestors, false, &ProcessStatus::only_forked);
    if (script == ancestors.end() || !IsShell(*script)) break;
    ancestors = {ancestors.begin(), script + 1};
    found = FindReader(reader.pid, ancestors);
  }
  return readers;
}

bool IsCapturedScript(const ProcessStatus& process) {
  const std::optional<ProcessStatus> parent = ReadProcessStatus(process.parent);
  return parent && IsShell(process) && IsShell(*parent) &&
         HasReadingEnd(parent->pid, OutputOf(process.pid));
}

}  // namespace gpuyard::cli
