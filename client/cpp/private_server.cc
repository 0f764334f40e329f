#include "client/cpp/private_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <vector>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr std::string_view kProgram = "gpuyard-server";
// Finding the GPUs of a large machine can take a while.
constexpr Seconds kStartTimeout(120);
constexpr Seconds kStopTimeout(10);

std::vector<std::string> CommandLine(const LocalOptions& options) {
  std::vector<std::string> words = {FindServerProgram(), "--private"};
  const auto add = [&](const char* flag, const auto& value) {
    if (value) words.insert(words.end(), {flag, absl::StrCat(*value)});
  };
  add("--gpus", options.gpus);
  add("--cpu-devices", options.cpu_devices);
  add("--emulate-gpus", options.emulate_gpus);
  add("--emulated-gpu-memory", options.emulated_gpu_memory);
  add("--split-gpus", options.split_gpus);
  add("--host-memory", options.host_memory);
  return words;
}

struct Pipe {
  UniqueFd reader;
  UniqueFd writer;
};

absl::StatusOr<Pipe> OpenPipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

absl::StatusOr<pid_t> Spawn(std::vector<std::string> words, int input, int output) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  // In a process group of its own it misses a terminal's Ctrl-C, which is the client's to handle.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  return MakeError(absl::StatusCode::kFailedPrecondition, "SERVER_NOT_INSTALLED",
                   absl::StrCat("cannot run ", Quote(words[0]), ": ", std::strerror(error),
                                "; put ", kProgram, " on the PATH, or its path in GPUYARD_SERVER"));
}

// Appends what arrives within a moment. False at the end of the stream.
bool ReadSome(int fd, std::string* text) {
  pollfd readable{.fd = fd, .events = POLLIN};
  if (poll(&readable, 1, /*timeout=*/200) <= 0) return true;
  std::array<char, 4096> buffer{};
  const ssize_t count = read(fd, buffer.data(), buffer.size());
  if (count > 0) text->append(buffer.data(), count);
  return count > 0 || (count < 0 && errno == EINTR);
}

void CopyLog(const std::stop_token& stop, int fd, std::string text) {
  do {
    std::fwrite(text.data(), 1, text.size(), stderr);
    text.clear();
  } while (ReadSome(fd, &text) && (!text.empty() || !stop.stop_requested()));
}

}  // namespace

std::string FindServerProgram() {
  const char* variable = std::getenv("GPUYARD_SERVER");
  if (variable != nullptr && *variable != '\0') return variable;
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::filesystem::path beside = self.parent_path() / kProgram;
  return !error && access(beside.c_str(), X_OK) == 0 ? beside.string() : std::string(kProgram);
}

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(const LocalOptions& options,
                                                                    const Call& call) {
  ASSIGN_OR_RETURN(std::unique_ptr<PrivateServer> server, Launch(CommandLine(options)));
  std::string log;
  ASSIGN_OR_RETURN(server->address_, server->AwaitLine("listening on ", log, call));
  server->log_copier_ = std::jthread(CopyLog, server->output_.get(), std::move(log));
  return server;
}

absl::StatusOr<std::string> PrivateServer::Diagnose(const LocalOptions& options, const Call& call) {
  std::vector<std::string> words = CommandLine(options);
  words.emplace_back("--diagnose");
  ASSIGN_OR_RETURN(const std::unique_ptr<PrivateServer> server, Launch(std::move(words)));
  std::string log;
  return server->AwaitLine("findings: ", log, call);
}

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Launch(
    std::vector<std::string> words) {
  ASSIGN_OR_RETURN(Pipe input, OpenPipe());
  ASSIGN_OR_RETURN(Pipe output, OpenPipe());
  ASSIGN_OR_RETURN(const pid_t pid,
                   Spawn(std::move(words), input.reader.get(), output.writer.get()));
  output.writer = UniqueFd();
  return std::make_unique<PrivateServer>(pid, std::move(input.writer), std::move(output.reader));
}

absl::StatusOr<std::string> PrivateServer::AwaitLine(std::string_view prefix, std::string& log,
                                                     const Call& call) {
  const std::string ready = absl::StrCat("\n", prefix);
  const Clock::time_point limit = After(kStartTimeout);
  std::string text = "\n";
  while (Clock::now() < limit && ReadSome(output_.get(), &text)) {
    const size_t start = text.find(ready);
    const size_t end = start == std::string::npos ? start : text.find('\n', start + 1);
    if (end == std::string::npos) {
      const absl::Status status = call.Check();
      if (status.ok()) continue;
      kill(pid_, SIGKILL);  // It has nothing to save yet, and may be too stuck to stop by itself.
      return WaitingFor(status, "the private server to start");
    }
    std::string rest = text.substr(start + ready.size(), end - start - ready.size());
    log = text.erase(start, end - start).substr(1);
    return rest;
  }
  std::string cause = absl::StrReplaceAll(absl::StripAsciiWhitespace(text), {{"\n", "; "}});
  if (cause.empty()) cause = Clock::now() < limit ? "it exited in silence" : "it never got ready";
  return MakeError(absl::StatusCode::kFailedPrecondition, "SERVER_DID_NOT_START",
                   absl::StrCat("the private server did not start: ", Abbreviate(cause, 2000)));
}

PrivateServer::~PrivateServer() {
  const auto running = [&] { return waitpid(pid_, nullptr, WNOHANG) == 0; };
  // Closing its input is not enough if this process has forked.
  if (!running()) return;
  kill(pid_, SIGTERM);
  kill(pid_, SIGCONT);  // A stopped process would not act on that.
  const Clock::time_point limit = After(kStopTimeout);
  while (running()) {
    if (Clock::now() > limit) kill(pid_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace gpuyard::internal
