#include "client/cli/command_stopper.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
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
constexpr Seconds kRenewalPollGap(0.5);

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

void CommandStopper::Start(std::optional<Lease> lease) {
  thread_ = std::jthread(
      [this, lease = std::move(lease)](const std::stop_token& finished) { Work(finished, lease); });
}

void CommandStopper::Spare(pid_t child) {
  const std::lock_guard lock(mutex_);
  options_.spared.insert(child);
}

void CommandStopper::Hear(const LeaseNotice& notice) {
  if (notice.kind == "stop") Request({kExitPolicy, notice.message});
}

void CommandStopper::Stop(std::string cause) { Request({kExitAsked, std::move(cause)}); }

bool CommandStopper::IsStopping() const {
  const std::lock_guard lock(mutex_);
  return stop_.has_value();
}

void CommandStopper::Request(Stopped stop) {
  const std::lock_guard lock(mutex_);
  if (!stop_.has_value()) stop_ = std::move(stop);
  requested_.notify_all();
}

std::optional<CommandStopper::Stopped> CommandStopper::Finish() {
  thread_ = {};
  return carried_out_;
}

void CommandStopper::AwaitTimeLimit(const std::stop_token& finished,
                                    const std::optional<Lease>& lease) {
  const auto began = std::chrono::steady_clock::now();
  const auto lease_end = [&] { return lease ? lease->info().expire_time : std::nullopt; };
  const std::optional<LeaseInfo::Time> first_end = lease_end();
  std::optional<Seconds> warned_of;
  for (;;) {
    Seconds limit = *options_.time_limit;
    if (const auto end = lease_end(); end && first_end) limit += *end - *first_end;
    const Seconds left = limit - (std::chrono::steady_clock::now() - began);
    const Seconds warning = std::clamp(limit / 10, Seconds(1), kLongestWarning);
    const std::string limit_text = DurationText(std::max(0.0, limit.count()));
    if (left <= warning && warned_of != limit) {
      warned_of = limit;
      options_.say(absl::StrCat("the command will be stopped in ",
                                DurationText(std::max(0.0, std::ceil(left.count()))),
                                ", at its time limit of ", limit_text));
    }
    if (left <= Seconds(0)) {
      return Request({kExitTimeLimit, absl::StrCat("it reached its time limit of ", limit_text)});
    }
    const Seconds pause = std::min(kRenewalPollGap, left > warning ? left - warning : left);
    std::unique_lock lock(mutex_);
    if (requested_.wait_until(lock, finished, internal::After(pause),
                              [this] { return stop_.has_value(); }) ||
        finished.stop_requested()) {
      return;
    }
  }
}

void CommandStopper::Work(const std::stop_token& finished, const std::optional<Lease>& lease) {
  if (options_.time_limit.has_value()) AwaitTimeLimit(finished, lease);
  std::unique_lock lock(mutex_);
  if (!requested_.wait(lock, finished, [this] { return stop_.has_value(); })) return;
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
