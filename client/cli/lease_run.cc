// gpuyard lease run

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <set>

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
  std::vector<std::string> command;
};

void ShowNotice(const LeaseNotice& notice) {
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

absl::StatusOr<int> RunOnLeasedGpus(const CommonFlags& common, const LeaseRunFlags& flags,
                                    WrappedCommand& command) {
  ASSIGN_OR_RETURN(
      const Granted granted,
      WaitForLease(common, flags.wish,
                   {.same_machine = true, .on_notice = ShowNotice, .command_line = flags.command}));
  const Lease& lease = granted.lease;
  // From here on the lease outlives this process, should that be killed.
  const CallOptions in_time{std::max(granted.session.call.remaining(), kPartingTimeout)};
  RETURN_IF_ERROR(WithContext(lease.Follow(command.pid(), in_time), "the command was not started"));
  if (!common.local) {
    RETURN_IF_ERROR(
        StartWatcher(lease, {.holders = {getpid(), command.pid()}}, granted.session.call));
  }
  std::set<pid_t> unrelated;
  for (const ProcessStatus& child : LiveChildren(getpid())) unrelated.insert(child.pid);

  command.Start({"CUDA_VISIBLE_DEVICES=" + lease.visible_devices(),
                 absl::StrCat(kLeaseIdVariable, "=", lease.id())});
  const int exit_status = command.Wait();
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
  run.Rest(flags.command, "gpuyard lease run [OPTIONS] -- CMD [ARG...]");
}

}  // namespace gpuyard::cli
