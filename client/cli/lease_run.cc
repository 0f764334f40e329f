// gpuyard lease run

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "client/cli/command_stopper.h"
#include "client/cli/commands.h"
#include "client/cli/lease_request.h"
#include "client/cli/lease_watch.h"
#include "client/cli/processes.h"
#include "client/cli/session.h"
#include "client/cli/wrapped_command.h"
#include "common/lease_processes.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// The server follows a lease's processes anyway, so one that is away must not hold up the exit.
constexpr Seconds kPartingTimeout(3);

struct LeaseRunFlags {
  WishFlags wish;
  std::optional<Seconds> time_limit;
  std::vector<std::string> command;
};

void ShowNotice(const LeaseNotice& notice) {
  if (notice.kind == "stop") return;  // The stopper says it.
  if (notice.kind != "lost") return Say("gpuyard: warning", notice.message);
  Say("gpuyard: LEASE LOST",
      absl::StrCat(notice.message, ". The command goes on, but its GPUs may be given to others."));
}

// Releases the lease, unless the command has left processes behind.
void PartWithLease(const Lease& lease, const std::set<pid_t>& unrelated, bool is_private) {
  int orphans = 0;
  bool answers = true;
  for (const ProcessStatus& child : LiveChildren(getpid())) {
    if (unrelated.contains(child.pid) || IsBackgroundService(child.name)) continue;
    ++orphans;
    answers =
        answers && !absl::IsDeadlineExceeded(lease.Follow(child.pid, {.timeout = kPartingTimeout}));
  }
  if (orphans == 0) {
    lease.Release({.timeout = kPartingTimeout}).IgnoreError();
  } else if (lease.status().ok()) {
    Say("gpuyard: note",
        absl::StrCat("the command has left processes running, ",
                     is_private ? "but the lease ends now with its private server"
                                : absl::StrCat("so lease ", lease.id(), " lasts until they end")));
  }
  lease.Detach();
}

// If the caller's own variable has the same number, as from a profile, it is no sign of this lease.
std::vector<std::string> NumbersToFollow(const Lease& lease) {
  std::vector<std::string> numbers;
  const char* inherited = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string_view> own = absl::StrSplit(inherited ? inherited : "", ',');
  const std::vector<std::string> variables = lease.environment();
  for (const std::string_view number : internal::GpuNumbersIn(variables[0])) {
    if (std::ranges::count(own, number) == 0) numbers.emplace_back(number);
  }
  return numbers;
}

absl::StatusOr<int> RunOnLeasedGpus(const CommonFlags& common, const LeaseRunFlags& flags,
                                    WrappedCommand& command) {
  CommandStopper stopper({.time_limit = flags.time_limit,
                          .say = [](std::string_view line) { Say("gpuyard: warning", line); }});
  const auto on_notice = [&stopper](const LeaseNotice& notice) {
    ShowNotice(notice);
    stopper.Hear(notice);
  };
  ASSIGN_OR_RETURN(const Granted granted, WaitForLease(common, flags.wish,
                                                       {.same_machine = true,
                                                        .on_notice = on_notice,
                                                        .command_line = flags.command,
                                                        .time_limit = flags.time_limit}));
  const Lease& lease = granted.lease;
  // From here on the lease outlives this process, should that be killed.
  const CallOptions in_time{std::max(granted.session.call.remaining(), kPartingTimeout)};
  RETURN_IF_ERROR(WithContext(lease.Follow(command.pid(), in_time), "the command was not started"));
  if (!common.local) {
    RETURN_IF_ERROR(StartWatcher(
        lease, {.holders = {getpid(), command.pid()}, .numbers = NumbersToFollow(lease)},
        granted.session.call));
  }
  std::set<pid_t> unrelated;
  for (const ProcessStatus& child : LiveChildren(getpid())) {
    unrelated.insert(child.pid);
    if (child.pid != command.pid()) stopper.Spare(child.pid);
  }

  command.Start(lease.environment());
  stopper.Start(lease);
  int exit_status = command.Wait();
  // Nothing else would hold what the command has left behind to the limit.
  if (flags.time_limit.has_value() && stopper.CommandLives() && !stopper.IsStopping()) {
    Say("gpuyard: note",
        "the command has left processes running; waiting for them, up to the time limit");
    WrappedCommand::WaitForOrphans([&] { return stopper.CommandLives() && !stopper.IsStopping(); });
  }
  if (const std::optional<CommandStopper::Stopped> stopped = stopper.Finish()) {
    Say("gpuyard: STOPPED", stopped->cause);
    exit_status = stopped->exit_status;
  }
  PartWithLease(lease, unrelated, common.local);
  return exit_status;
}

Outcome RunWithLease(const CommonFlags& common, const LeaseRunFlags& flags) {
  // A slip in its name should not cost a turn in the queue.
  if (const std::optional<int> refusal = RefuseProgram(flags.command[0])) return Outcome(*refusal);
  ASSIGN_OR_RETURN(const auto command, WrappedCommand::Prepare(flags.command));
  ASSIGN_OR_RETURN(const int exit_status, RunOnLeasedGpus(common, flags, *command));
  command->PassOnInterrupt();
  return Outcome(exit_status);
}

}  // namespace

void AddLeaseRunCommand(Command lease) {
  auto& flags = lease.Keep<LeaseRunFlags>();
  const Command run =
      lease.Add("run", "Wait for GPUs, and run a command on them",
                [&flags](const CommonFlags& common) { return RunWithLease(common, flags); });
  AddWishFlags(run, flags.wish);
  run.Time("--for", flags.time_limit,
           "Stop the command after this long, such as 90min; a short one may start sooner");
  run.Rest(flags.command, "gpuyard lease run [OPTIONS] -- CMD [ARG...]");
}

}  // namespace gpuyard::cli
