// gpuyard-server: starts the parts, serves until told to stop, and takes them down in order.

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <future>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/log.h"
#include "server/monitor/metrics.h"
#include "server/options.h"
#include "server/rpc/rpc_server.h"
#include "server/store/schema.h"

namespace gpuyard::server {
namespace {

// Before any thread starts, so that all inherit the mask.
UniqueFd CatchStopSignals(bool is_private) {
  std::signal(SIGPIPE, SIG_IGN);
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
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return UniqueFd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void AwaitStop(int signals, bool is_private) {
  while (true) {
    std::array<pollfd, 2> watched = {{{signals, POLLIN}, {is_private ? STDIN_FILENO : -1, POLLIN}}};
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    char ignored = 0;
    if (watched[0].revents != 0 || read(STDIN_FILENO, &ignored, 1) <= 0) return;
  }
}

// Each large host tensor takes a descriptor.
void RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Only its user can enter it.
absl::StatusOr<std::string> MakePrivateFolder() {
  // A socket's path is limited to about 100 bytes.
  const char* temporary = std::getenv("TMPDIR");
  const bool usable = temporary != nullptr && *temporary == '/' && std::strlen(temporary) < 70;
  std::string folder = absl::StrCat(usable ? temporary : "/tmp", "/gpuyard-XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot create ", folder));
  }
  return folder;
}

absl::StatusOr<std::vector<ListenAddress>> CheckAddresses(const ServerOptions& options) {
  std::vector<ListenAddress> addresses;
  for (const std::string& text : options.listen) {
    ASSIGN_OR_RETURN(addresses.emplace_back(), CheckListenAddress(text));
    if (addresses.back().is_local || options.insecure) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "anyone who can reach ", text, " could use this machine's devices, and there is no TLS. ",
        "Listen on loopback and forward the port with SSH, or pass --insecure"));
  }
  return addresses;
}

absl::StatusOr<std::optional<ListenAddress>> CheckHttpAddress(const ServerOptions& options) {
  if (options.http.empty()) return std::nullopt;
  if (options.http.starts_with("unix:")) {
    return absl::InvalidArgumentError("--http takes host:port, since Prometheus scrapes over TCP");
  }
  ASSIGN_OR_RETURN(ListenAddress address, CheckListenAddress(options.http));
  if (address.is_local || options.insecure) return address;
  return absl::InvalidArgumentError(absl::StrCat(
      "anyone who can reach ", options.http, " could read this machine's metrics, and there is no ",
      "TLS. Give --http a loopback address, or pass --insecure"));
}

struct State {
  std::unique_ptr<Database> database;
  std::string why_not_kept;  // Empty if it outlives the server, or need not.
};

// A default folder that cannot be had costs only the leases. One that is damaged may hold some.
absl::StatusOr<State> OpenState(const ServerOptions& options) {
  State state;
  if (!options.is_private && options.state_dir.empty()) {
    state.why_not_kept = "the server has no state folder";
  } else if (!options.is_private) {
    absl::StatusOr<std::unique_ptr<Database>> kept =
        Database::Open(options.state_dir, Migrations());
    if (kept.ok()) return State{*std::move(kept)};
    if (options.state_dir_given || absl::IsDataLoss(kept.status()) ||
        absl::IsOutOfRange(kept.status())) {
      return kept.status();
    }
    state.why_not_kept = kept.status().message();
  }
  if (!state.why_not_kept.empty()) {
    LogWarning(absl::StrCat("leases are off, since ", state.why_not_kept, "; pass --state-dir"));
  }
  ASSIGN_OR_RETURN(state.database, Database::Open({}, Migrations()));
  return state;
}

absl::StatusOr<LeaseSetup> SetUpLeases(const LeaseOptions& options, const Inventory& inventory,
                                       const State& state) {
  ASSIGN_OR_RETURN(std::vector<Card> cards, ListCards(inventory, options.jobs_only_gpus));
  ASSIGN_OR_RETURN(StoredLeases stored, LoadLeases(*state.database, SystemProcesses().Self()));
  return LeaseSetup{options, std::move(cards), std::move(stored), inventory.no_gpu_cause,
                    state.why_not_kept};
}

void LogInventory(const Inventory& inventory) {
  for (const DeviceInfo& device : inventory.devices) {
    LogInfo(absl::StrCat(
        device.name, ": ", device.model, ", ", BytesText(device.memory_bytes), ", ",
        device.card.has_value()
            ? device.uuid
            : absl::StrCat(device.cores.threads, " x ", inventory.vector_instructions)));
  }
  for (const std::string& note : inventory.notes) LogInfo(note);
}

// So that the first caller sees readings.
void StartReadings(Core& core) {
  const auto read = std::make_shared<std::promise<void>>();
  core.loop->Post([&core, read] { core.readings.Start([read] { read->set_value(); }); });
  read->get_future().wait();
}

absl::Status PrintFindings(Core& core) {
  const auto found = std::make_shared<std::promise<absl::StatusOr<std::string>>>();
  core.loop->Post([&core, found] { found->set_value(FindingsJson(core)); });
  ASSIGN_OR_RETURN(const std::string json, found->get_future().get());
  std::printf("findings: %s\n", json.c_str());
  std::fflush(stdout);
  return absl::OkStatus();
}

struct Listeners {
  std::unique_ptr<MetricsServer> metrics;
  std::unique_ptr<RpcServer> rpc;
};

absl::StatusOr<Listeners> Listen(Core& core, std::span<const ListenAddress> addresses,
                                 const std::optional<ListenAddress>& http) {
  Listeners listeners;
  if (http.has_value()) {
    ASSIGN_OR_RETURN(listeners.metrics,
                     MetricsServer::Start(*core.loop, core.monitor, http->Text()));
  }
  ASSIGN_OR_RETURN(listeners.rpc, RpcServer::Start(core, addresses));
  for (const std::string& address : listeners.rpc->addresses()) {
    std::printf("listening on %s\n", address.c_str());
  }
  if (http.has_value()) {
    std::printf("metrics on http://%s/metrics\n", http->Text(listeners.metrics->port()).c_str());
  }
  std::fflush(stdout);
  return listeners;
}

void StopWorkers(Core& core) {
  const auto stopped = std::make_shared<std::promise<void>>();
  core.loop->Post([&core, stopped] { core.pool.Shutdown([stopped] { stopped->set_value(); }); });
  // One that is stuck in the driver may never end.
  stopped->get_future().wait_for(std::chrono::seconds(10));
}

void FlushStore(Core& core) {
  const auto written = std::make_shared<std::promise<void>>();
  core.loop->Post([&core, written] {
    core.monitor.usage.Flush();
    core.store.Write({}, [written](const absl::Status& /*status*/) { written->set_value(); });
  });
  written->get_future().wait_for(std::chrono::seconds(10));
}

absl::Status Serve(ServerOptions options) {
  ConfigureLog(
      options.log_level.value_or(options.is_private ? LogLevel::kWarning : LogLevel::kInfo),
      options.log_format);
  const UniqueFd signals = CatchStopSignals(options.is_private);
  RaiseFileLimit();

  std::string private_folder;
  const absl::Cleanup remove_folder = [&] {
    std::error_code ignored;
    if (!private_folder.empty()) std::filesystem::remove_all(private_folder, ignored);
  };
  if (options.listen.empty() && options.is_private) {
    ASSIGN_OR_RETURN(private_folder, MakePrivateFolder());
    options.listen = {absl::StrCat("unix:", private_folder, "/socket")};
  }
  if (options.listen.empty()) options.listen = {"127.0.0.1:7460"};
  ASSIGN_OR_RETURN(const std::vector<ListenAddress> addresses, CheckAddresses(options));
  ASSIGN_OR_RETURN(const std::optional<ListenAddress> http, CheckHttpAddress(options));

  ASSIGN_OR_RETURN(State state, OpenState(options));

  const WorkerProgram worker{
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpuyard-worker"),
      options.state_dir.empty() ? "" : options.state_dir / "kernels"};
  ASSIGN_OR_RETURN(Inventory inventory, TakeInventory(options.devices, worker.path));
  LogInventory(inventory);
  ASSIGN_OR_RETURN(LeaseSetup leases, SetUpLeases(options.leases, inventory, state));
  ASSIGN_OR_RETURN(std::unique_ptr<EventLoop> loop, EventLoop::Create());
  // Never destroyed: gRPC's threads may let go of a block of memory at any time.
  static Core& core =
      *new Core(std::move(loop), std::move(inventory), worker,
                FromSeconds(options.tensor_grace_seconds), std::move(state.database),
                std::move(leases), options.state_dir.empty() ? "" : options.state_dir / "costs");
  if (options.diagnose) {
    StartReadings(core);
    return PrintFindings(core);
  }
  RETURN_IF_ERROR(core.local_socket.Listen(core.instance_id));
  // Nearly every job uses the CPU, and starting its worker takes nothing from anyone.
  core.loop->Post([] { core.pool.Warm(core.scheduler.machine().first_cpu()); });
  StartReadings(core);

  // They outlive the stopping, whose actions may still refer to them.
  const absl::StatusOr<Listeners> listeners = Listen(core, addresses, http);
  if (listeners.ok()) {
    AwaitStop(signals.get(), options.is_private);
    LogInfo("shutting down");
    listeners->rpc->Stop();
  }
  StopWorkers(core);
  FlushStore(core);
  return listeners.status();
}

// Planning a large graph makes and frees a great many small blocks. By default glibc then grows its
// heaps a page at a time, gives them back at once, and stalls to merge its fast bins.
void TuneMalloc() {
  mallopt(M_MXFAST, 0);
  mallopt(M_TOP_PAD, 4 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

int Main(int argc, char** argv) {
  TuneMalloc();
  std::variant<ServerOptions, int> options = ParseOptions(argc, argv);
  if (const int* exit_status = std::get_if<int>(&options)) return *exit_status;
  const absl::Status status = Serve(std::get<ServerOptions>(std::move(options)));
  if (status.ok()) return 0;
  std::fprintf(stderr, "gpuyard-server: %s\n", std::string(status.message()).c_str());
  return 1;
}

}  // namespace
}  // namespace gpuyard::server

int main(int argc, char** argv) { return gpuyard::server::Main(argc, argv); }
