#include "client/cli/session.h"

#include <absl/strings/str_cat.h>
#include <semaphore.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "client/cpp/terminal_text.h"

namespace gpuyard::cli {
namespace {

// Posting a semaphore is safe in a signal handler; running stop callbacks is not.
sem_t interrupted;

std::stop_token WatchForInterrupt() {
  std::stop_source source;
  sem_init(&interrupted, 0, 0);
  std::thread([source] {
    while (sem_wait(&interrupted) != 0) {
    }
    source.request_stop();
  }).detach();
  struct sigaction action{};
  action.sa_handler = [](int) { sem_post(&interrupted); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  return source.get_token();
}

}  // namespace

absl::StatusOr<Session> Session::Open(const CommonFlags& flags, const internal::Call& call) {
  const ConnectOptions options{.on_warning = [](const std::string&) {}};
  ASSIGN_OR_RETURN(auto nodes, flags.local ? internal::Nodes::Start(flags.server, options, call)
                                           : internal::Nodes::Open(flags.address, options, call));
  return Session{std::move(nodes), call};
}

absl::StatusOr<Session> Session::Open(const CommonFlags& flags) {
  return Open(flags, internal::Call(flags.timeout, StopOnInterrupt()));
}

std::stop_token StopOnInterrupt() {
  static const std::stop_token token = WatchForInterrupt();
  return token;
}

void Say(std::string_view kind, std::string_view message) {
  std::cerr << absl::StrCat(kind, ": ", internal::Printable(message), "\n");
}

bool IsTerminal(int fd) {
  const char* kind = std::getenv("TERM");
  return isatty(fd) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace gpuyard::cli
