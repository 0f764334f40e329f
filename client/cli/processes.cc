#include "client/cli/processes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <dirent.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

namespace gpuyard::cli {
namespace {

std::vector<int> NumberedEntries(const std::string& folder) {
  std::vector<int> numbers;
  DIR* entries = opendir(folder.c_str());
  if (entries == nullptr) return numbers;
  while (const dirent* entry = readdir(entries)) {
    if (int number = 0; absl::SimpleAtoi(entry->d_name, &number)) numbers.push_back(number);
  }
  closedir(entries);
  return numbers;
}

std::vector<pid_t> PossibleChildren(pid_t parent) {
  // Not every kernel lists children.
  if (access("/proc/thread-self/children", R_OK) != 0) return AllProcesses();
  std::vector<pid_t> children;
  for (const int thread : NumberedEntries(absl::StrCat("/proc/", parent, "/task"))) {
    const std::string list = ReadProcFile(absl::StrCat(parent, "/task/", thread, "/children"));
    for (const std::string_view word : absl::StrSplit(list, ' ')) {
      if (pid_t child = 0; absl::SimpleAtoi(word, &child)) children.push_back(child);
    }
  }
  return children;
}

}  // namespace

std::vector<ProcessStatus> Ancestors() {
  std::vector<ProcessStatus> ancestors;
  for (pid_t pid = getppid(); pid > 0; pid = ancestors.back().parent) {
    std::optional<ProcessStatus> ancestor = ReadProcessStatus(pid);
    if (!ancestor) break;
    ancestors.push_back(*std::move(ancestor));
  }
  return ancestors;
}

std::vector<ProcessStatus> LiveChildren(pid_t parent) {
  std::vector<ProcessStatus> children;
  for (const pid_t pid : PossibleChildren(parent)) {
    std::optional<ProcessStatus> child = ReadProcessStatus(pid);
    if (child && child->parent == parent) children.push_back(*std::move(child));
  }
  return children;
}

std::vector<pid_t> AllProcesses() { return NumberedEntries("/proc"); }

std::vector<std::string> ProcessWords(pid_t pid, const char* file) {
  std::vector<std::string> words =
      absl::StrSplit(ReadProcFile(absl::StrCat(pid, "/", file)), absl::ByChar('\0'));
  if (!words.empty() && words.back().empty()) words.pop_back();
  return words;
}

std::string ProcessLink(pid_t pid, const std::string& link) {
  std::error_code hidden;
  return std::filesystem::read_symlink(absl::StrCat("/proc/", pid, "/", link), hidden);
}

std::vector<int> OpenDescriptors(pid_t pid) {
  return NumberedEntries(absl::StrCat("/proc/", pid, "/fd"));
}

absl::StatusOr<Fork> ForkWithSocket() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket");
  }
  UniqueFd parent_end(ends[0]);
  UniqueFd child_end(ends[1]);
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  return Fork{child, std::move(child == 0 ? child_end : parent_end)};
}

std::vector<char*> NullEnded(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

void CloseDescriptorsExcept(std::initializer_list<int> kept) {
  for (const int fd : OpenDescriptors(getpid())) {
    if (std::ranges::count(kept, fd) == 0) close(fd);
  }
}

}  // namespace gpuyard::cli
