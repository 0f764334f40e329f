#include "client/cli/runner_launch.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "client/cli/child_process.h"
#include "client/cli/processes.h"
#include "client/cli/session.h"

namespace gpuyard::cli {
namespace {

constexpr off_t kMaxRunnerLogBytes = 1 << 20;

// The start of what a program prints. Empty if it is missing, fails or hangs.
std::optional<std::string> AskSystemd(std::vector<std::string> words) {
  words.insert(words.begin(), {"timeout", "3"});
  const UniqueFd output(memfd_create("answer", MFD_CLOEXEC));
  const absl::StatusOr<pid_t> child = Spawn({.words = std::move(words), .output = output.get()});
  if (!child.ok() || AwaitExit(*child) != 0) return std::nullopt;
  std::array<char, 100> text{};
  const ssize_t size = std::max<ssize_t>(0, pread(output.get(), text.data(), text.size(), 0));
  return std::string(absl::StripAsciiWhitespace(std::string_view(text.data(), size)));
}

// With KillUserProcesses, logind ends every process of a login, even one in a session of its own.
// A scope of the user's own service manager is safe from that, if that manager lingers. Otherwise
// the login's scope is the safer place, since the manager ends at the last logout.
std::vector<std::string> WayOutOfLogin() {
  if (std::getenv("XDG_SESSION_ID") == nullptr ||
      AskSystemd({"busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1",
                  "org.freedesktop.login1.Manager", "KillUserProcesses"}) != "b true") {
    return {};
  }
  if (!AskSystemd({"systemd-run", "--user", "--scope", "--quiet", "true"}).has_value()) {
    Say("warning",
        "this machine ends your processes when you log out, and `systemd-run --user` fails here; "
        "stay logged in, or ask an admin to add you to KillExcludeUsers in logind.conf");
    return {};
  }
  if (AskSystemd({"loginctl", "show-user", absl::StrCat(getuid()), "--property=Linger"}) !=
      "Linger=yes") {
    Say("warning",
        "this machine ends your processes when you log out; run `loginctl enable-linger` once, so "
        "that your queued commands go on");
  }
  return {"systemd-run", "--user", "--scope", "--quiet"};
}

}  // namespace

absl::Status LaunchRunner(const Spool& spool) {
  const UniqueFd log(
      open(spool.runner_log().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log.valid() ||
      (lseek(log.get(), 0, SEEK_END) > kMaxRunnerLogBytes && ftruncate(log.get(), 0) != 0)) {
    return absl::ErrnoToStatus(errno, "cannot write " + spool.runner_log().string());
  }
  SpawnOptions options{.words = WayOutOfLogin(),
                       .environment = EnvironmentWithoutLease(),
                       .error = log.get(),
                       .own_session = true};
  if (options.words.empty()) options.program = "/proc/self/exe";
  options.words.push_back(options.words.empty() ? "gpuyard" : ProcessLink(getpid(), "exe"));
  options.words.insert(options.words.end(), {"queue", "runner", spool.queue_id()});
  return Spawn(std::move(options)).status();
}

}  // namespace gpuyard::cli
