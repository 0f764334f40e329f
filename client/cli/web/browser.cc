#include "client/cli/web/browser.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "client/cli/processes.h"
#include "client/cli/session.h"
#include "client/cpp/client_state.h"

namespace gpuyard::cli {
namespace {

std::string BrowserProgram() {
  const auto variable = [](const char* name) -> std::string {
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
  };
  // It is a list, with the favourite first.
  const std::string chosen = variable("BROWSER");
  if (!chosen.empty()) return chosen.substr(0, chosen.find(':'));
  return variable("DISPLAY").empty() && variable("WAYLAND_DISPLAY").empty() ? "" : "xdg-open";
}

// In a session of its own, so that Ctrl-C here does not close the browser.
absl::Status StartDetached(std::vector<std::string> words) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, words[0].c_str(), &files, &attributes, NullEnded(words).data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + words[0]);
  std::thread([child] { waitpid(child, nullptr, 0); }).detach();
  return absl::OkStatus();
}

}  // namespace

BrowserLaunch::BrowserLaunch(const std::string& url) {
  const std::string program = BrowserProgram();
  if (program.empty()) return;
  file_ = internal::ClientStatePath(absl::StrCat("web-", getpid(), ".html"));
  // The URL's host and token have been checked, and hold nothing that HTML gives a meaning to.
  absl::Status status = internal::ReplaceState(
      file_, absl::StrCat(R"(<!doctype html><meta http-equiv="refresh" content="0;url=)", url,
                          R"("><title>gpuyard</title><a href=")", url, R"(">Open gpuyard</a>)"));
  if (status.ok()) status = StartDetached({program, file_.string()});
  if (!status.ok()) Say("note", absl::StrCat("open that URL yourself: ", status.message()));
}

BrowserLaunch::~BrowserLaunch() {
  if (!file_.empty()) unlink(file_.c_str());
}

}  // namespace gpuyard::cli
