#include "client/cli/signal_witness.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "client/cli/processes.h"
#include "common/status_macros.h"

namespace gpuyard::cli {
namespace {

constexpr pid_t kNoSender = -1;
constexpr int kStoppedWitnessMilliseconds = 500;

// Or else `pkill gpuyard` would look like a signal to the group.
void RenameWitness() {
  constexpr std::string_view kName = "signal-witness";
  prctl(PR_SET_NAME, kName.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  const size_t size = ReadProcFile("self/cmdline").size();
  std::fill_n(program_invocation_name, size, '\0');
  if (size > kName.size()) std::ranges::copy(kName, program_invocation_name);
}

[[noreturn]] void ServeAsWitness(int socket) {
  CloseDescriptorsExcept({socket});
  RenameWitness();
  for (int number = 0; recv(socket, &number, sizeof number, 0) > 0;) {
    siginfo_t signal{};
    const pid_t sender = TakePendingSignal(number, &signal) ? signal.si_pid : kNoSender;
    send(socket, &sender, sizeof sender, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<SignalWitness>> SignalWitness::Start() {
  ASSIGN_OR_RETURN(Fork fork, ForkWithSocket());
  if (fork.child == 0) ServeAsWitness(fork.socket.get());
  return std::make_unique<SignalWitness>(fork.child, std::move(fork.socket));
}

SignalWitness::~SignalWitness() {
  if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool SignalWitness::AlsoGot(const siginfo_t& signal) const {
  if (send(socket_.get(), &signal.si_signo, sizeof signal.si_signo, MSG_NOSIGNAL) < 0) return false;
  // The group may have been stopped, and this process alone continued.
  pollfd answer{.fd = socket_.get(), .events = POLLIN};
  while (poll(&answer, 1, kStoppedWitnessMilliseconds) <= 0) {
    const std::optional<ProcessStatus> witness = ReadProcessStatus(pid_);
    if (witness && witness->state == 'T') kill(pid_, SIGCONT);
  }
  pid_t sender = kNoSender;
  return recv(socket_.get(), &sender, sizeof sender, 0) > 0 && sender == signal.si_pid;
}

bool TakePendingSignal(int number, siginfo_t* signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  const timespec now{};
  return sigtimedwait(&one, signal, &now) == number;
}

}  // namespace gpuyard::cli
