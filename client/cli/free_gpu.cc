// gpuyard free-gpu

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "client/cli/commands.h"
#include "client/cli/lease_request.h"
#include "client/cli/lease_watch.h"
#include "client/cli/message_json.h"
#include "client/cli/output_readers.h"
#include "client/cli/processes.h"
#include "client/cli/session.h"
#include "client/cli/shells.h"
#include "client/cpp/access.h"
#include "client/cpp/held_lease.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// It names no GPU, so CUDA sees none, and it says why to whoever looks at the variable.
constexpr std::string_view kNoGpu = "gpuyard-no-gpu";

struct FreeGpuFlags {
  WishFlags wish;
  std::optional<int64_t> pid;
  bool no_abort = false;
};

// Dying of a signal, as from `timeout`, would leave the script to go on with an empty variable.
// Call it before any thread starts.
std::stop_token StopOnEndingSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGALRM, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::stop_source source;
  std::thread([signals, source] {
    int number = 0;
    sigwait(&signals, &number);
    source.request_stop();
  }).detach();
  return source.get_token();
}

absl::StatusOr<pid_t> FindHolder(const FreeGpuFlags& flags) {
  if (flags.pid) return static_cast<pid_t>(*flags.pid);
  const std::vector<ProcessStatus> readers = FindOutputReaders();
  if (readers.empty()) {
    return MakeError(absl::StatusCode::kFailedPrecondition, "NO_CALLING_SHELL",
                     "no calling shell reads this command's output, so nothing would hold the "
                     "lease; write `export CUDA_VISIBLE_DEVICES=$(gpuyard free-gpu)`, or name the "
                     "shell with `--pid $$`");
  }
  if (IsCapturedScript(readers.back())) {
    Say("note",
        "the lease ends with the script that reads this output; a wrapper script should "
        "let `gpuyard free-gpu` print straight to its own caller");
  }
  return readers.back().pid;
}

// This command cannot set the shell's CUDA_DEVICE_ORDER, so it counts in the order that the shell
// has exported.
absl::StatusOr<std::string> NumbersForShell(const Lease& lease) {
  using internal::GpuNumbers;
  const auto held = internal::Access::State(lease);
  const GpuNumbers& numbers = *held->numbers();
  ASSIGN_OR_RETURN(std::string mask, numbers.Mask(held->uuids(), GpuNumbers::OwnOrder()));
  if (mask != numbers.Mask(held->uuids()).value_or(mask)) {
    Say("warning",
        absl::StrCat("the numbers are in CUDA's default order, which differs from nvidia-smi's on "
                     "this machine; for a program that sets its own order, run `export ",
                     internal::kPciOrderVariable, "` before `free-gpu`"));
  }
  return mask;
}

absl::Status PrintFreeGpus(const CommonFlags& common, const FreeGpuFlags& flags) {
  const std::stop_token stop = StopOnEndingSignals();
  signal(SIGPIPE, SIG_IGN);
  RETURN_IF_ERROR(RefuseLocal(common, "free-gpu"));
  ASSIGN_OR_RETURN(const pid_t holder, FindHolder(flags));
  const absl::StatusOr<Granted> granted =
      WaitForLease(common, flags.wish,
                   {.holder_pid = holder,
                    .replace_finished = true,
                    .same_machine = true,
                    .stop = stop,
                    .on_notice = [](const LeaseNotice& /*printed below*/) {},
                    .command_line = ProcessWords(holder, "cmdline")});
  if (stop.stop_requested()) return absl::CancelledError("a signal ended the wait for a GPU");
  RETURN_IF_ERROR(granted.status());
  const Lease& lease = granted->lease;
  const LeaseInfo info = lease.info();
  for (const LeaseNotice& notice : info.notices) Say("warning", notice.message);
  std::string mask = lease.visible_devices();
  WatchOptions watch{.holders = {holder}, .of_shell = true};
  if (flags.wish.numbers) {
    // JSON has room for CUDA_DEVICE_ORDER beside the numbers.
    const auto held = internal::Access::State(lease);
    ASSIGN_OR_RETURN(mask,
                     common.json ? held->numbers()->Mask(held->uuids()) : NumbersForShell(lease));
    watch.numbers = absl::StrSplit(mask, ',');
  }
  RETURN_IF_ERROR(StartWatcher(lease, watch, granted->session.call));
  std::cout << (common.json ? Dump(GrantJson(lease)) : mask) << '\n';
  // A grant that reached nobody is released.
  if (std::cout.flush()) lease.Detach();
  return absl::OkStatus();
}

// Outermost first: each is blocked, reading from the next, until that one ends.
std::vector<ProcessStatus> ShellsToEnd(const FreeGpuFlags& flags) {
  const std::vector<ProcessStatus> readers = FindOutputReaders();
  std::vector<ProcessStatus> shells;
  for (const ProcessStatus& ancestor : Ancestors()) {
    const bool calls = ancestor.pid == flags.pid ||
                       std::ranges::count(readers, ancestor.pid, &ProcessStatus::pid) > 0;
    if (!calls || !IsShell(ancestor)) continue;
    if (IsInteractive(ancestor)) return {};
    shells.insert(shells.begin(), ancestor);
  }
  return shells;
}

// `export V=$(...)` hides the exit status, even under `set -e`.
int FailLoudly(const FreeGpuFlags& flags, std::span<char* const> words) {
  signal(SIGPIPE, SIG_IGN);
  const auto given = [&](std::string_view flag) { return std::ranges::count(words, flag) > 0; };
  if (!flags.no_abort && !given("--no-abort")) {
    const std::vector<ProcessStatus> shells = ShellsToEnd(flags);
    if (!shells.empty()) {
      Say("error", absl::StrCat("ending the calling script (process ", shells[0].pid,
                                "), which would go on without a GPU; --no-abort prevents this"));
    }
    // Before the output, since a shell's `read` would return at its newline.
    for (const ProcessStatus& shell : shells) EndShell(shell);
  }
  if (!given("--json")) std::cout << kNoGpu << '\n' << std::flush;
  return EXIT_FAILURE;
}

}  // namespace

void AddFreeGpuCommand(Command program) {
  auto& flags = program.Keep<FreeGpuFlags>();
  const Command command =
      program.Add("free-gpu", "Lease GPUs to the calling shell and its jobs, and print their UUIDs",
                  [&flags](const CommonFlags& common) { return PrintFreeGpus(common, flags); });
  AddWishFlags(command, flags.wish);
  command.Count("--pid", flags.pid, "Hold the lease while this process lives, such as $$");
  command.Switch("--no-abort", flags.no_abort, "On failure, do not end the calling script");
  command.OnFailure([&flags](std::span<char* const> words) { return FailLoudly(flags, words); });
}

}  // namespace gpuyard::cli
