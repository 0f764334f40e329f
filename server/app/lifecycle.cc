#include "server/app/lifecycle.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <future>

#include "server/base/log.h"
#include "server/leases/limits_file.h"

namespace gpuyard::server {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// After this long without an action, health checks fail.
constexpr int kStuckSeconds = 30;
// For what is stuck in the driver or on the disk, and may never end.
constexpr seconds kPatience{10};
constexpr milliseconds kLookPeriod{10};

// Runs `begin` as an action, and waits for it to call its argument.
void AwaitOnLoop(Core& core, std::function<void(std::function<void()>)> begin) {
  const auto done = std::make_shared<std::promise<void>>();
  core.loop->Post([begin = std::move(begin), done] { begin([done] { done->set_value(); }); });
  done->get_future().wait_for(kPatience);
}

// Gives up at the deadline, or at a further request to stop.
void AwaitIdle(Core& core, StopRequests& requests, Clock::duration most, bool transfers_too) {
  const Clock::time_point deadline = Clock::now() + most;
  const auto idle = std::make_shared<std::atomic<bool>>(false);
  // Twice in a row, since a download rests between two chunks.
  for (int times = 0; times < (transfers_too ? 2 : 1) && Clock::now() < deadline;) {
    AwaitOnLoop(core, [&core, idle](const auto& done) {
      *idle = core.scheduler.job_count() == 0 && core.registry.submitted() == 0 &&
              core.detached.idle() && core.tensors.idle();
      done();
    });
    times = *idle && !(transfers_too && core.streams.has_transfers()) ? times + 1 : 0;
    if ((times == 0 || transfers_too) && requests.Await(kLookPeriod)) return;
  }
}

}  // namespace

StopRequests::StopRequests(bool is_private) : watches_input_(is_private) {
  std::signal(SIGPIPE, SIG_IGN);
  // A file-size limit must fail a write, not end the server.
  std::signal(SIGXFSZ, SIG_IGN);
  // An ignored SIGCHLD is inherited, and would lose the workers' exit statuses.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  // Ctrl-C in the program that owns a private server is meant for that program's job.
  if (is_private) {
    std::signal(SIGINT, SIG_IGN);
  } else {
    sigaddset(&signals, SIGINT);
  }
  // Under nohup it must stay ignored, and a blocked signal would arrive all the same.
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  signals_ = UniqueFd(signalfd(-1, &signals, SFD_CLOEXEC));
}

bool StopRequests::Await(milliseconds time) {
  std::array<pollfd, 2> watched = {
      {{signals_.get(), POLLIN}, {watches_input_ ? STDIN_FILENO : -1, POLLIN}}};
  if (poll(watched.data(), watched.size(), static_cast<int>(time.count())) <= 0) return false;
  signalfd_siginfo ignored{};
  if (watched[0].revents != 0) return read(signals_.get(), &ignored, sizeof(ignored)) > 0;
  watches_input_ = read(STDIN_FILENO, &ignored, sizeof(ignored)) > 0;
  return !watches_input_;
}

void ServeUntilStopped(Core& core, RpcServer& server, StopRequests& requests,
                       Clock::duration drain_timeout) {
  const auto unanswered = std::make_shared<std::atomic<int>>(0);
  LimitsFile limits_file(core.authenticator.options().folder);
  while (!requests.Await(seconds(1))) {
    core.authenticator.ReloadUsers().IgnoreError();
    if (std::optional<absl::StatusOr<Limits>> limits = limits_file.Poll()) {
      core.loop->Post([&core, limits = *std::move(limits)] { core.leases.SetLimits(limits); });
    }
    core.streams.EndStalled();
    if (++*unanswered == kStuckSeconds) server.ReportStuck();
    core.loop->Post([&core, &server, unanswered] {
      *unanswered = 0;
      core.store.ProbeIfUnwritable();
      server.UpdateHealth();
    });
  }

  LogInfo("shutting down", {{"drain_seconds", ToSeconds(drain_timeout)}});
  NotifyServiceManager("STOPPING=1");
  core.loop->Post([&] {
    core.registry.Close();
    server.UpdateHealth();
    core.scheduler.RefuseWaiting();
  });
  AwaitIdle(core, requests, drain_timeout, /*transfers_too=*/true);
  core.loop->Post([&core] {
    core.commands.Shutdown();
    core.leases.Shutdown();
    core.scheduler.Shutdown();
  });
  // Results that are on their way to the disk are worth a moment more.
  AwaitIdle(core, requests, seconds(2), /*transfers_too=*/false);
  core.loop->Post([&core] { core.stored_jobs.Close(); });
  server.Stop();
}

void WindUp(Core& core) {
  AwaitOnLoop(core, [&core](const auto& done) { core.pool.Shutdown(done); });
  AwaitOnLoop(core, [&core](const auto& done) {
    core.monitor.usage.Flush();
    core.device_history.Flush();
    core.store.Write({}, [done](const absl::Status& /*status*/) { done(); });
  });
}

void NotifyServiceManager(std::string_view state) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view name = variable == nullptr ? "" : variable;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.empty() || name.size() >= sizeof(address.sun_path)) return;
  name.copy(address.sun_path, name.size());
  if (name[0] == '@') address.sun_path[0] = '\0';
  const UniqueFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size()));
}

}  // namespace gpuyard::server
