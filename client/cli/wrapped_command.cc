#include "client/cli/wrapped_command.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <semaphore>

#include "client/cli/processes.h"
#include "client/cli/session.h"
#include "client/cli/shells.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitBySignal = 128;
constexpr size_t kMaxVariableBytes = size_t{64} << 10;
// Time for a sender that signals each process in turn, as Slurm and systemd do, to reach them all.
constexpr std::chrono::milliseconds kSignalSpread(20);

int SayCannotRun(const std::string& program, int error) {
  Say("error", absl::StrCat("cannot run ", Quote(program), ": ", std::strerror(error)));
  return error == ENOENT ? kExitNotFound : kExitCannotRun;
}

// All but those that report this process's own faults.
sigset_t WatchedSignals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    sigdelset(&signals, fault);
  }
  return signals;
}

bool IsJobControlStop(int signal) {
  return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

bool IsInForeground() {
  const UniqueFd terminal(open("/dev/tty", O_RDONLY | O_CLOEXEC));
  return terminal.valid() && tcgetpgrp(terminal.get()) == getpgrp();
}

// Has a blocked signal take its default action, if it is still pending.
void LetThrough(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  pthread_sigmask(SIG_BLOCK, &one, nullptr);
}

// The variables come in one message, so the command gets all of them or never starts.
[[noreturn]] void RunBehindGate(int gate, std::vector<std::string>& words, const sigset_t& mask) {
  std::string message(kMaxVariableBytes, '\0');
  const ssize_t size = recv(gate, message.data(), message.size(), 0);
  if (size <= 0) _exit(EXIT_FAILURE);
  for (char* variable = message.data(); variable < message.data() + size;
       variable += std::strlen(variable) + 1) {
    if (putenv(variable) != 0) _exit(SayCannotRun(words[0], errno));
  }
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  execvp(words[0].c_str(), NullEnded(words).data());
  _exit(SayCannotRun(words[0], errno));
}

}  // namespace

std::optional<int> RefuseProgram(const std::string& program) {
  std::vector<std::filesystem::path> files;
  if (program.find('/') != std::string::npos) {
    files.emplace_back(program);
  } else if (const char* path = std::getenv("PATH"); path == nullptr) {
    return std::nullopt;
  } else if (!program.empty()) {
    for (const std::string_view folder : absl::StrSplit(path, ':')) {
      files.push_back(std::filesystem::path(folder) / program);
    }
  }
  int error = ENOENT;
  for (const std::filesystem::path& file : files) {
    std::error_code absent;
    const std::filesystem::file_status status = std::filesystem::status(file, absent);
    if (std::filesystem::is_regular_file(status) && access(file.c_str(), X_OK) == 0) {
      return std::nullopt;
    }
    if (std::filesystem::exists(status)) error = EACCES;
  }
  return SayCannotRun(program, error);
}

absl::StatusOr<std::unique_ptr<WrappedCommand>> WrappedCommand::Prepare(
    std::vector<std::string> words) {
  // Every later thread inherits this mask, which leaves the signals to Wait.
  const sigset_t watched = WatchedSignals();
  sigset_t usual_mask;
  sigprocmask(SIG_BLOCK, &watched, &usual_mask);

  ASSIGN_OR_RETURN(Fork fork, ForkWithSocket());
  if (fork.child == 0) RunBehindGate(fork.socket.get(), words, usual_mask);
  // If it came ignored, the kernel would discard the command's status.
  signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  ASSIGN_OR_RETURN(auto witness, SignalWitness::Start());
  return std::make_unique<WrappedCommand>(fork.child, std::move(fork.socket), std::move(witness),
                                          usual_mask);
}

WrappedCommand::WrappedCommand(pid_t pid, UniqueFd gate, std::unique_ptr<SignalWitness> witness,
                               const sigset_t& usual_mask)
    : pid_(pid),
      gate_(std::move(gate)),
      witness_(std::move(witness)),
      signal_taker_([usual_mask](const std::stop_token& stop) {
        pthread_sigmask(SIG_SETMASK, &usual_mask, nullptr);
        std::binary_semaphore stopped(0);
        const std::stop_callback wake(stop, [&] { stopped.release(); });
        stopped.acquire();
      }) {}

void WrappedCommand::Start(const std::vector<std::string>& variables) {
  signal_taker_ = {};
  std::string message;
  for (const std::string& variable : variables) message += variable + '\0';
  // If it fails the child is dead, and Wait says of what.
  send(gate_.get(), message.data(), message.size(), MSG_NOSIGNAL);
  gate_ = UniqueFd();
}

int WrappedCommand::Wait() {
  const sigset_t watched = WatchedSignals();
  for (;;) {
    if (const std::optional<int> status = Reap()) {
      witness_.reset();  // The server would take it for a process of the command.
      return *status;
    }
    // A stop that is meant for the command alone must not stop this process, which nobody would
    // continue. But a shell that sees only this process must get its terminal back.
    if (stopped_by_ && (asked_to_stop_ || (IsJobControlStop(*stopped_by_) && IsInForeground()))) {
      StopAlong(*stopped_by_);
      stopped_by_.reset();
      asked_to_stop_ = false;
    }
    siginfo_t signal{};
    if (sigwaitinfo(&watched, &signal) > 0 && signal.si_signo != SIGCHLD) Forward(signal);
  }
}

void WrappedCommand::WaitForOrphans(const std::function<bool()>& go_on) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&signals, number);
  const timespec gap{.tv_sec = 0, .tv_nsec = 200'000'000};
  while (go_on()) {
    const int number = sigtimedwait(&signals, nullptr, &gap);
    if (number > 0 && number != SIGCHLD) return;
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  }
}

void WrappedCommand::Forward(siginfo_t signal) {
  const int number = signal.si_signo;
  if (number == SIGCONT || IsJobControlStop(number)) asked_to_stop_ = number != SIGCONT;
  if (number == SIGINT && signal.si_code == SI_KERNEL) saw_ctrl_c_ = true;
  // Such as this process's own SIGPIPE, or the command's word to its parent.
  const bool is_inside = signal.si_pid == getpid() || signal.si_pid == pid_;

  std::this_thread::sleep_for(kSignalSpread);
  // Repeats merge, as the kernel may merge them: `timeout` signals its child and then its group.
  bool to_group = false;
  do {
    to_group |= witness_->AlsoGot(signal);
  } while (number < SIGRTMIN && TakePendingSignal(number, &signal));
  const bool has_arrived = to_group && getpgid(pid_) == getpgrp();
  if (!is_inside && !has_arrived) kill(pid_, number);
}

std::optional<int> WrappedCommand::Reap() {
  std::optional<int> exit_status;
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
    if (pid != pid_) continue;
    stopped_by_.reset();
    if (WIFSTOPPED(status)) stopped_by_ = WSTOPSIG(status);
    if (WIFEXITED(status)) exit_status = WEXITSTATUS(status);
    if (WIFSIGNALED(status)) {
      exit_status = kExitBySignal + WTERMSIG(status);
      siginfo_t signal{};
      interrupted_ =
          WTERMSIG(status) == SIGINT &&
          (saw_ctrl_c_ || (TakePendingSignal(SIGINT, &signal) && signal.si_code == SI_KERNEL));
    }
  }
  return exit_status;
}

void WrappedCommand::StopAlong(int signal) const {
  if (!IsJobControlStop(signal)) signal = SIGTSTP;
  sigset_t pending;
  sigpending(&pending);
  if (sigismember(&pending, SIGCONT) == 1) return;
  // From here on a SIGCONT cancels the pending stop, and an earlier one shows in the command.
  raise(signal);
  siginfo_t change{};
  waitid(P_PID, pid_, &change, WEXITED | WCONTINUED | WNOHANG | WNOWAIT);
  if (change.si_pid == 0) {
    LetThrough(signal);
  } else {
    TakePendingSignal(signal, &change);
  }
}

void WrappedCommand::PassOnInterrupt() const {
  const std::optional<ProcessStatus> parent = ReadProcessStatus(getppid());
  if (!interrupted_ || !parent || !IsShell(*parent)) return;
  raise(SIGINT);
  LetThrough(SIGINT);
}

}  // namespace gpuyard::cli
