#include "client/cli/shells.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <set>
#include <thread>

#include "client/cli/processes.h"

namespace gpuyard::cli {
namespace {

constexpr auto kShellNames =
    std::to_array<std::string_view>({"sh", "ash", "bash", "rbash", "dash", "ksh", "mksh", "zsh"});

constexpr std::chrono::milliseconds kShellPoll(5);
// A shell that sleeps through this many polls has put the signal off, or ignores it.
constexpr int kUnmovedPolls = 50;
constexpr std::chrono::seconds kLongestExitTrap(60);

// Such as "zsh" for "/bin/zsh-5.9", or for the "-zsh" of a login shell.
std::string ProgramName(const std::string& path) {
  const std::string file = std::filesystem::path(path).filename();
  std::string_view name = absl::StripSuffix(file, " (deleted)");  // As after an upgrade.
  name = absl::StripSuffix(absl::StripPrefix(name, "-"), "-static");
  return std::string(name.substr(0, name.find_last_not_of("-.0123456789") + 1));
}

// A redirection may have moved a shell's standard input to another number.
bool MayReadTerminal(pid_t pid) {
  return std::ranges::any_of(OpenDescriptors(pid), [&](int fd) {
    if (fd == STDOUT_FILENO || fd == STDERR_FILENO) return false;
    const std::string file = ProcessLink(pid, absl::StrCat("fd/", fd));
    return file.starts_with("/dev/pts/") || file.starts_with("/dev/tty") || file == "/dev/console";
  });
}

std::set<pid_t> ChildIds(pid_t parent) {
  std::set<pid_t> ids;
  for (const ProcessStatus& child : LiveChildren(parent)) ids.insert(child.pid);
  return ids;
}

// False if the shell is still there, and is not busy with a trap.
bool EndsBy(int signal, const ProcessStatus& shell) {
  const auto look = [&] {
    const std::optional<ProcessStatus> now = ReadProcessStatus(shell.pid);
    return now && now->start_time == shell.start_time ? now : std::nullopt;
  };
  const std::set<pid_t> earlier = ChildIds(shell.pid);
  if (!look() || kill(shell.pid, signal) != 0) return true;
  const auto limit = std::chrono::steady_clock::now() + kLongestExitTrap;
  for (int unmoved = 0; unmoved < kUnmovedPolls && std::chrono::steady_clock::now() < limit;) {
    std::this_thread::sleep_for(kShellPoll);
    const std::optional<ProcessStatus> now = look();
    if (!now) return true;
    const bool at_work = now->state == 'R' || now->state == 'D' ||
                         !std::ranges::includes(earlier, ChildIds(shell.pid));
    unmoved = at_work ? 0 : unmoved + 1;
  }
  return false;
}

}  // namespace

bool IsShell(const ProcessStatus& process) {
  std::string name = ProgramName(ProcessLink(process.pid, "exe"));
  if (name == "busybox") {
    const std::vector<std::string> words = ProcessWords(process.pid, "cmdline");
    if (!words.empty()) name = ProgramName(words[0]);
  }
  return std::ranges::count(kShellNames, name) > 0;
}

bool IsInteractive(const ProcessStatus& shell) {
  if (shell.only_forked) return false;
  const std::vector<std::string> words = ProcessWords(shell.pid, "cmdline");
  std::string letters;
  size_t next = 1;
  for (; next < words.size() && (words[next].starts_with('-') || words[next].starts_with('+'));
       ++next) {
    const std::string& word = words[next];
    const bool is_long = word.starts_with("--");
    if (!is_long && word.starts_with('-')) letters += word;
    const bool takes_value =
        is_long ? word == "--rcfile" || word == "--init-file" || word == "--emulate"
                : word.ends_with('o') || word.ends_with('O');
    if (takes_value && next + 1 < words.size()) ++next;
    if (words[next] == "--interactive" || words[next] == "interactive") return true;
  }
  const auto has = [&](char letter) { return letters.find(letter) != std::string::npos; };
  if (has('i')) return true;
  const bool has_script = has('c') || (next < words.size() && !has('s'));
  return !has_script && MayReadTerminal(shell.pid);
}

void EndShell(const ProcessStatus& shell) {
  // A shell puts a trapped signal off until its command ends, and may then go on. So each signal
  // that it survives is followed by one that fewer scripts trap.
  for (const int signal : {SIGTERM, SIGHUP, SIGVTALRM, SIGKILL}) {
    if (EndsBy(signal, shell)) return;
  }
}

}  // namespace gpuyard::cli
