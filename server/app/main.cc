// gpuyard-server: starts the parts, serves until told to stop, and takes them down in order.

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <malloc.h>
#include <sys/resource.h>

#include <cstdio>
#include <cstring>
#include <future>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/api/http/http_server.h"
#include "server/app/lifecycle.h"
#include "server/app/options.h"
#include "server/base/await_action.h"
#include "server/base/log.h"
#include "server/detached/stored_request.h"
#include "server/leases/limits_file.h"
#include "server/store/schema.h"

namespace gpuyard::server {
namespace {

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

bool HasCertificate(const ServerOptions& options) {
  std::error_code ignored;
  return std::filesystem::exists(options.access.folder / kCertificateFile, ignored);
}

// The start of a refusal, which goes on to give other ways out.
std::string NoCertificate(const ServerOptions& options, std::string_view address) {
  return absl::StrCat(address, " needs TLS and authentication, and there is no ",
                      (options.access.folder / kCertificateFile).string(),
                      ". Run `gpuyard access add USER --access-dir ",
                      options.access.folder.string(), "`");
}

absl::StatusOr<std::vector<ListenAddress>> CheckAddresses(const ServerOptions& options) {
  std::vector<ListenAddress> addresses;
  for (const std::string& text : options.listen) {
    ASSIGN_OR_RETURN(addresses.emplace_back(), CheckListenAddress(text));
    ListenAddress& address = addresses.back();
    address.tls = address.tls || (!address.is_local && !options.insecure);
    if (!address.tls || HasCertificate(options)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        NoCertificate(options, text),
        ", or pass --insecure to let anyone who can reach it use this machine's devices"));
  }
  return addresses;
}

// Inference is never easier to reach over HTTP than the API is over gRPC.
absl::StatusOr<HttpAddress> CheckHttpAddress(const std::string& text, const ServerOptions& options,
                                             std::span<const ListenAddress> api) {
  if (text.starts_with("unix:")) {
    return absl::InvalidArgumentError("--http takes host:port, since Prometheus scrapes over TCP");
  }
  ASSIGN_OR_RETURN(ListenAddress address, CheckListenAddress(text));
  address.tls =
      address.tls || (!address.is_local && !options.insecure && !options.insecure_metrics);
  if (address.tls && !HasCertificate(options)) {
    return absl::InvalidArgumentError(
        absl::StrCat(NoCertificate(options, text),
                     ", give --http a loopback address, or pass --insecure-metrics to serve only "
                     "the metrics, to "
                     "anyone who can reach it"));
  }
  if (address.tls || address.is_local) {
    return HttpAddress{address, true, !address.tls || options.insecure_metrics};
  }
  // A stored config may have `insecure` only for the metrics. It must not cost the API its TLS.
  const auto plain = std::ranges::find_if(
      api, [](const ListenAddress& listen) { return !listen.is_local && !listen.tls; });
  if (plain == api.end() || options.insecure_metrics || !HasCertificate(options)) {
    return HttpAddress{address, /*serves_inference=*/plain != api.end(), /*open_metrics=*/true};
  }
  return absl::InvalidArgumentError(
      absl::StrCat("--insecure would turn off TLS and authentication on ", plain->Text(),
                   ", although the server has a certificate. To open only the metrics on ", text,
                   ", pass --insecure-metrics in its place. To open both, pass both flags"));
}

struct State {
  std::unique_ptr<Database> database;
  std::string why_not_kept;  // Empty if it outlives the server, or need not.
};

// A default folder that cannot be had costs only the leases, detached jobs and named tensors.
// One that is damaged may hold some.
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
    LogWarning(absl::StrCat("leases, detached jobs and named tensors are off, since ",
                            state.why_not_kept, "; pass --state-dir"));
  }
  ASSIGN_OR_RETURN(state.database, Database::Open({}, Migrations()));
  return state;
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

// So that the first caller finds the repository's models.
absl::Status StartModels(Core& core) {
  const auto started = std::make_shared<std::promise<absl::Status>>();
  core.loop->Post([&core, started] {
    core.publishing.repository.Start([&core, started](const absl::Status& status) {
      if (status.ok()) core.publishing.publisher.Start();
      started->set_value(status);
    });
  });
  return started->get_future().get();
}

absl::Status PrintFindings(Core& core) {
  ASSIGN_OR_RETURN(const std::string json,
                   AwaitAction(*core.loop, [&] { return FindingsJson(core.parts); }));
  std::printf("findings: %s\n", json.c_str());
  std::fflush(stdout);
  return absl::OkStatus();
}

struct Listeners {
  std::unique_ptr<HttpServer> http;  // Null without --http.
  std::unique_ptr<RpcServer> rpc;
};

struct Addresses {
  std::vector<ListenAddress> api;
  std::vector<HttpAddress> http;
  std::optional<ListenAddress> health;
};

absl::StatusOr<Listeners> Listen(Core& core, const Addresses& addresses) {
  RETURN_IF_ERROR(StartModels(core));
  Listeners listeners;
  if (!addresses.http.empty()) {
    ASSIGN_OR_RETURN(listeners.http, HttpServer::Start(core.parts, addresses.http));
  }
  absl::StatusOr<std::unique_ptr<RpcServer>> started =
      RpcServer::Start(core.parts, addresses.api, addresses.health);
  if (!started.ok() && listeners.http != nullptr) listeners.http.release()->Stop();
  ASSIGN_OR_RETURN(listeners.rpc, std::move(started));
  AwaitAction(*core.loop, [&, rpc = listeners.rpc.get()] {
    rpc->UpdateHealth();
    core.scheduler.SetOnGpusChanged(
        [&core, rpc] { core.loop->Post([rpc] { rpc->UpdateHealth(); }); });
    core.detached.Start();
  });
  for (const std::string& address : listeners.rpc->addresses()) {
    std::printf("listening on %s\n", address.c_str());
  }
  for (size_t i = 0; i < addresses.http.size(); ++i) {
    std::printf("metrics on %s/metrics\n", listeners.http->urls()[i].c_str());
  }
  if (addresses.health.has_value())
    std::printf("health on %s\n", listeners.rpc->health_address().c_str());
  std::fflush(stdout);
  NotifyServiceManager("READY=1");
  return listeners;
}

absl::StatusOr<CoreSetup> SetUp(const ServerOptions& options,
                                const std::filesystem::path& private_folder) {
  const auto in_state = [&](const char* name) {
    return options.state_dir.empty() ? "" : options.state_dir / name;
  };
  ASSIGN_OR_RETURN(State state, OpenState(options));
  ASSIGN_OR_RETURN(const std::vector<Row> server,
                   state.database->Query({"SELECT node_id FROM server"}));
  if (server.empty()) return absl::DataLossError("the database has lost its node id");
  const std::string node_id = server[0].Text(0);
  CoreSetup setup{
      .node_id = node_id,
      .worker = {std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpuyard-worker"),
                 in_state("kernels")},
      .scheduler = {.tensor_grace = options.tensor_grace,
                    .costs_folder = in_state("costs"),
                    .hang_timeout = std::chrono::ceil<std::chrono::seconds>(options.hang_timeout)},
      .leases = {.options = options.leases,
                 .why_not_stored = state.why_not_kept,
                 .id_prefix = node_id},
      .detached = {.options = options.detached,
                   .folder = in_state("jobs"),
                   .node_id = node_id,
                   .why_off = options.is_private ? "it is private, and ends with its program"
                                                 : state.why_not_kept},
      .tensors = {.memory_only = options.is_private,
                  .disk_bytes = options.tensor_disk,
                  .folder = in_state("tensors"),
                  .node_id = node_id,
                  .why_off = state.why_not_kept},
      .publishing = {.names = {.disk_bytes = options.model_disk,
                               .folder = options.is_private ? private_folder / "models"
                                                            : in_state("models"),
                               .why_off = state.why_not_kept},
                     .repository = options.model_repository},
      .limits = options.limits,
      .batching = !options.no_batching,
      .access = options.access};
  ASSIGN_OR_RETURN(setup.inventory, TakeInventory(options.devices, setup.worker.path));
  LogInventory(setup.inventory);
  setup.leases.no_gpu_cause = setup.inventory.no_gpu_cause;
  ASSIGN_OR_RETURN(setup.leases.cards, ListCards(setup.inventory, options.leases.jobs_only_gpus));
  ASSIGN_OR_RETURN(setup.leases.stored, LoadLeases(*state.database, SystemProcesses().Self()));
  ASSIGN_OR_RETURN(setup.leases.limits, LimitsFile(options.access.folder).Read());
  setup.commands.gpu_count = setup.leases.cards.size();
  ASSIGN_OR_RETURN(setup.commands.stored, LoadCommands(*state.database));
  ASSIGN_OR_RETURN(setup.detached.jobs, LoadJobs(*state.database));
  AddMissingFingerprints(setup.detached.jobs, setup.detached.folder);
  ASSIGN_OR_RETURN(setup.tensors.tensors, LoadTensors(*state.database));
  ASSIGN_OR_RETURN(setup.publishing.names.stored, LoadNames(*state.database));
  ASSIGN_OR_RETURN(setup.loop, EventLoop::Create());
  setup.database = std::move(state.database);
  return setup;
}

absl::Status Serve(ServerOptions options) {
  ConfigureLog(
      options.log_level.value_or(options.is_private ? LogLevel::kWarning : LogLevel::kInfo),
      options.log_format);
  StopRequests stop_requests(options.is_private);
  RaiseFileLimit();

  std::string private_folder;
  const absl::Cleanup remove_folder = [&] {
    std::error_code ignored;
    if (!private_folder.empty()) std::filesystem::remove_all(private_folder, ignored);
  };
  if (options.is_private) {
    ASSIGN_OR_RETURN(private_folder, MakePrivateFolder());
    if (options.listen.empty()) options.listen = {absl::StrCat("unix:", private_folder, "/socket")};
  }
  if (options.listen.empty()) options.listen = {"127.0.0.1:7460"};
  Addresses addresses;
  ASSIGN_OR_RETURN(addresses.api, CheckAddresses(options));
  for (const std::string& text : options.http) {
    ASSIGN_OR_RETURN(addresses.http.emplace_back(), CheckHttpAddress(text, options, addresses.api));
  }
  if (!options.health.empty()) {
    ASSIGN_OR_RETURN(addresses.health, CheckListenAddress(options.health));
    if (addresses.health->tls) return absl::InvalidArgumentError("--health has no TLS");
  }
  options.access.has_tls = std::ranges::any_of(addresses.api, &ListenAddress::tls);

  ASSIGN_OR_RETURN(CoreSetup setup, SetUp(options, private_folder));
  // Never destroyed: gRPC's threads may let go of a block of memory at any time.
  static Core& core = *new Core(std::move(setup));
  if (options.diagnose) {
    StartReadings(core);
    return PrintFindings(core);
  }
  RETURN_IF_ERROR(core.authenticator.ReloadUsers());
  // With only TLS, no call could use a session, and so no local user gets one.
  const bool gives_sessions = !std::ranges::all_of(addresses.api, &ListenAddress::tls);
  RETURN_IF_ERROR(core.local_socket.Listen(core.instance_id, gives_sessions));
  // Nearly every job uses the CPU, and starting its worker takes nothing from anyone.
  core.loop->Post([] { core.pool.Warm(core.scheduler.machine().first_cpu()); });
  StartReadings(core);

  // Never destroyed either, since actions may refer to them until the end.
  static const auto& listeners = *new absl::StatusOr<Listeners>(Listen(core, addresses));
  if (listeners.ok())
    ServeUntilStopped(core, *listeners->rpc, stop_requests, options.drain_timeout);
  if (listeners.ok() && listeners->http != nullptr) listeners->http->Stop();
  WindUp(core);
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
