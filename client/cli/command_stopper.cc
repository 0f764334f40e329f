#include "client/cli/command_stopper.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "client/cli/lease_request.h"
#include "client/cli/processes.h"
#include "client/cpp/call.h"
#include "common/lease_processes.h"
#include "common/time_text.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kLongestWarning(300);
constexpr Seconds kTimeToExit(10);
// A process that is stuck in the driver, or that belongs to root, may outlast SIGKILL.
constexpr Seconds kTimeToDie(5);
constexpr Seconds kStopPollGap(0.05);

bool HasLeaseVariable(pid_t pid) {
  return std::ranges::any_of(ProcessWords(pid, "environ"), [](const std::string& variable) {
    return variable.starts_with(absl::StrCat(kLeaseIdVariable, "="));
  });
}

// A service such as tmux may have been started by the command, and yet serve the user's other work.
void AddCommandProcesses(const ProcessStatus& process, std::vector<ProcessStatus>& found) {
  const bool is_service = IsBackgroundService(process.name);
  if (!is_service) found.push_back(process);
  for (const ProcessStatus& child : LiveChildren(process.pid)) {
    if (!is_service || HasLeaseVariable(child.pid)) AddCommandProcesses(child, found);
  }
}

}  // namespace

CommandStopper::CommandStopper(Options options) : options_(std::move(options)) {
  if (options_.root == 0) options_.root = getpid();
  if (!options_.say) options_.say = [](std::string_view /*warning*/) {};
}

void CommandStopper::Start() {
  thread_ = std::jthread([this](const std::stop_token& finished) { Work(finished); });
}

void CommandStopper::Spare(pid_t child) {
  const std::lock_guard lock(mutex_);
  options_.spared.insert(child);
}

void CommandStopper::Hear(const LeaseNotice& notice) {
  if (notice.kind == "stop") Request({kExitPolicy, notice.message});
}

void CommandStopper::Stop(std::string cause) { Request({kExitAsked, std::move(cause)}); }

void CommandStopper::Request(Stopped stop) {
  const std::lock_guard lock(mutex_);
  if (!stop_.has_value()) stop_ = std::move(stop);
  requested_.notify_all();
}

std::optional<CommandStopper::Stopped> CommandStopper::Finish() {
  thread_ = {};
  return carried_out_;
}

void CommandStopper::Work(const std::stop_token& finished) {
  const auto is_requested = [this] { return stop_.has_value(); };
  std::unique_lock lock(mutex_);
  if (const std::optional<Seconds> limit = options_.time_limit) {
    const Seconds warning = std::min(kLongestWarning, std::max(*limit / 10, Seconds(1)));
    const auto end = internal::After(*limit);
    const auto warn_at = internal::After(std::max(*limit - warning, Seconds(0)));
    if (!requested_.wait_until(lock, finished, warn_at, is_requested) &&
        !finished.stop_requested()) {
      lock.unlock();
      options_.say(absl::StrCat("the command will be stopped in ",
                                DurationText(std::min(warning, *limit).count()),
                                ", at its time limit of ", DurationText(limit->count())));
      lock.lock();
    }
    if (!requested_.wait_until(lock, finished, end, is_requested) && !finished.stop_requested()) {
      stop_ = {kExitTimeLimit,
               absl::StrCat("it reached its time limit of ", DurationText(limit->count()))};
    }
  }
  if (!requested_.wait(lock, finished, is_requested)) return;
  const Stopped stop = *stop_;
  lock.unlock();
  if (!CommandLives()) return;
  carried_out_ = stop;
  options_.say(absl::StrCat("stopping the command: ", stop.cause));
  EndProcesses();
}

void CommandStopper::EndProcesses() const {
  // What starts after this, such as a step of a shell's trap, is left to do its work.
  for (const ProcessStatus& process : Processes()) {
    kill(process.pid, SIGTERM);
    if (process.state == 'T') kill(process.pid, SIGCONT);
  }
  const auto kill_at = internal::After(kTimeToExit);
  const auto give_up_at = internal::After(kTimeToExit + kTimeToDie);
  bool told = false;
  // A listing can miss a process whose parent dies meanwhile, so two in a row must be empty.
  for (int empty_listings = 0; empty_listings < 2;) {
    std::this_thread::sleep_for(kStopPollGap);
    const std::vector<ProcessStatus> left = Processes();
    empty_listings = left.empty() ? empty_listings + 1 : 0;
    const auto now = std::chrono::steady_clock::now();
    if (left.empty() || now < kill_at) continue;
    const std::string first = absl::StrCat(left[0].name, " (pid ", left[0].pid, ")");
    if (told && now >= give_up_at) {
      return options_.say(absl::StrCat(first, " cannot be killed, and keeps the lease"));
    }
    for (const ProcessStatus& process : left) kill(process.pid, SIGKILL);
    if (!std::exchange(told, true)) {
      options_.say(absl::StrCat(first, " was killed, since it still ran ",
                                DurationText(kTimeToExit.count()), " after SIGTERM"));
    }
  }
}

std::vector<ProcessStatus> CommandStopper::Processes() const {
  std::unique_lock lock(mutex_);
  const std::set<pid_t> spared = options_.spared;
  lock.unlock();
  std::vector<ProcessStatus> found;
  for (const ProcessStatus& child : LiveChildren(options_.root)) {
    if (!spared.contains(child.pid)) AddCommandProcesses(child, found);
  }
  return found;
}

}  // namespace gpuyard::cli
