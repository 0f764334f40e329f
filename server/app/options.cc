#include "server/app/options.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/state_folder.h"
#include "common/text.h"
#include "common/time_text.h"
#include "server/api/listen_address.h"
#include "server/app/config_file.h"
#include "server/graph/op_table.h"
#include "server/graph/ops.h"

namespace gpuyard::server {
namespace {

template <typename Target>
void AddSize(CLI::App& app, const std::string& flag, Target& bytes, const std::string& help) {
  const auto read = [&bytes, flag](const std::string& text) {
    const absl::StatusOr<int64_t> parsed = ParseBytes(text);
    if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(parsed.status().message()));
    if (*parsed == 0) throw CLI::ValidationError(flag, "the size must not be 0");
    bytes = *parsed;
  };
  app.add_option_function<std::string>(flag, read, help)->type_name("SIZE");
}

template <typename Target>
void AddTime(CLI::App& app, const std::string& flag, Target& time, const std::string& help,
             bool may_be_zero = false) {
  constexpr double kTenYears = 10 * 366 * 86400.0;
  const auto read = [&time, flag, may_be_zero](const std::string& text) {
    const absl::StatusOr<double> seconds = may_be_zero && text == "0" ? 0 : ParseSeconds(text);
    if (!seconds.ok()) throw CLI::ValidationError(flag, std::string(seconds.status().message()));
    if (*seconds > kTenYears) throw CLI::ValidationError(flag, "the limit is ten years");
    time = FromSeconds(*seconds);
  };
  app.add_option_function<std::string>(flag, read, help)->type_name("TIME");
}

void AddLeaseFlags(CLI::App& app, LeaseOptions& leases) {
  app.add_option("--jobs-only-gpus", leases.jobs_only_gpus,
                 "GPUs that are never leased, written as for --gpus")
      ->delimiter(',')
      ->type_name("LIST");
  AddTime(app, "--max-lease", leases.max_length, "The longest that a lease lasts [no limit]");
  AddTime(app, "--booking-notice", leases.booking_notice,
          "The least notice that a lease with no time limit gets of another's booking [1d]");
  AddTime(app, "--use-half-life", leases.use_half_life,
          "Past use counts half as much in the queue's order after this long [1d]");
  AddTime(app, "--reclaim-idle", leases.reclaim_idle_after,
          "End a lease whose GPUs have all been idle this long [never]");
  AddTime(app, "--idle-warning", leases.waste.idle_warning_after,
          "Warn a holder whose GPU is idle this long [1m, or 15m for a forgotten program]");
  AddTime(app, "--stop-forgotten", leases.waste.stop_forgotten,
          "Have a forgotten command stopped this long after its warning [never]");
  AddTime(app, "--stop-overrun", leases.waste.stop_overrun,
          "Have a command that overruns its share stopped this long after its warning [never]");
  AddTime(
      app, "--stop-idle-while-waiting", leases.waste.stop_idle_while_waiting,
      "Have a command that idles while others wait stopped this long after its warning [never]");
}

template <typename Value, typename Target>
void AddChoice(CLI::App& app, const std::string& flag, Target& target,
               const std::map<std::string, Value>& choices, const std::string& help) {
  app.add_option_function<std::string>(
         flag, [&target, choices](const std::string& word) { target = choices.at(word); }, help)
      ->transform(UsualSpelling)
      ->check(CLI::IsMember(choices));
}

template <typename Target>
void AddCount(CLI::App& app, const char* flag, Target& count, int least, int most,
              const char* help) {
  app.add_option(flag, count, help)->check(CLI::Range(least, most))->capture_default_str();
}

void AddLimitFlags(CLI::App& app, ServerOptions& options) {
  constexpr int kMost = 10'000'000;
  LimitOptions& limits = options.limits;
  AddCount(app, "--max-jobs", limits.max_jobs, 1, kMost, "The most jobs that wait or run at once");
  AddCount(app, "--max-streams", limits.max_streams, 1, kMost, "The most streaming calls at once");
  AddSize(app, "--request-memory", limits.request_memory,
          "The most that the graphs and inline inputs of queued jobs take [2GiB]");
  AddSize(app, "--report-memory", limits.report_memory,
          "The most that the reports of recent jobs take [64MiB]");
  AddCount(app, "--quota-jobs", limits.quota_jobs, 1, kMost, "One user's jobs that wait or run");
  AddSize(app, "--quota-resident", limits.quota_resident, "One user's resident tensors [no limit]");
  AddCount(app, "--quota-leased-gpus", options.leases.quota_gpus, 0, kMost,
           "The GPUs that one user holds at once; further leases wait [no limit]");
  AddSize(app, "--job-disk", options.detached.disk_bytes,
          "The most that detached jobs and their results take on the disk [20GiB]");
  AddTime(app, "--job-retention", options.detached.retention,
          "Forget a detached job this long after it ends, even if its result was never fetched "
          "[7d after it is fetched]");
  AddSize(app, "--tensor-disk", options.tensor_disk,
          "The most that named tensors take on the disk [20GiB]");
  AddSize(app, "--model-disk", options.model_disk,
          "The most that published models take on the disk [50GiB]");
  AddTime(app, "--stall-timeout", limits.stall_timeout,
          "End a transfer that stalls this long [2m]");
  AddTime(app, "--hang-timeout", options.hang_timeout,
          "Replace a worker that is silent this long, and far longer than predicted [2m]");
  AddTime(app, "--drain-timeout", options.drain_timeout,
          "How long running jobs may go on after SIGTERM, or 0 [30s]", true);
}

std::string AddressMistake(const std::string& text) {
  return std::string(ParseListenAddress(text).status().message());
}

// No shell expands one in a config file, or after "=".
std::string FolderMistake(const std::string& text) {
  return text.starts_with('~') ? "write the whole path, without ~" : "";
}

void AddFlags(CLI::App& app, ServerOptions& options) {
  DeviceOptions& devices = options.devices;
  options.state_dir = DefaultStateFolder();
  app.set_version_flag("--version", "gpuyard-server " GPUYARD_VERSION);
  app.add_flag_callback(
         "--list-ops", [] { throw CLI::CallForVersion(OpTable(), 0); },
         "Print the ops as a Markdown table")
      ->configurable(false);
  app.add_flag_callback(
         "--list-ops-json", [] { throw CLI::CallForVersion(OpTableAsJson(), 0); },
         "Print the ops as JSON, for generating clients")
      ->configurable(false);
  app.add_option("--config", "A TOML file of these flags, named without their dashes")
      ->type_name("FILE")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->configurable(false);
  app.add_option("--listen", options.listen,
                 "host:port, tls:host:port or unix:PATH; repeatable [127.0.0.1:7460]")
      ->type_name("ADDR")
      ->check(AddressMistake);
  app.add_option("--http", options.http,
                 "Serve inference and Prometheus metrics on host:port or tls:host:port; repeatable")
      ->type_name("ADDR")
      ->check(AddressMistake);
  app.add_option("--health", options.health,
                 "Also answer health checks, and nothing else, on this host:port with no TLS")
      ->type_name("ADDR")
      ->check(AddressMistake);
  app.add_option(
         "--access-dir", options.access.folder,
         "Where the users, their limits and the certificates are [access in the state folder]")
      ->type_name("DIR")
      ->check(FolderMistake);
  AddChoice<Role>(app, "--anonymous-role", options.access.anonymous_role,
                  {{"none", Role::kNone}, {"viewer", Role::kViewer}, {"user", Role::kUser}},
                  "What guests and anonymous callers may do, where there is no TLS [user]");
  app.add_flag("--diagnose", options.diagnose,
               "Print what `gpuyard doctor` would find, as JSON, and exit; it takes no GPU");
  app.add_flag("--insecure", options.insecure,
               "Serve --listen addresses to other machines with no TLS or authentication");
  app.add_flag("--insecure-metrics", options.insecure_metrics,
               "Let other machines read the metrics on --http with no TLS or authentication");
  app.add_flag("--private", options.is_private,
               "Serve one program: listen on a socket of its own, and exit when stdin closes");
  app.add_option("--state-dir", options.state_dir,
                 "Where to keep jobs, named tensors and models, leases, usage, measured costs and "
                 "compiled kernels")
      ->type_name("DIR")
      ->check(FolderMistake)
      ->capture_default_str();
  app.add_option("--model-repository", options.model_repository,
                 "Serve the ONNX models in this folder, which has Triton's layout")
      ->type_name("DIR")
      ->check(FolderMistake);
  app.add_option_function<std::vector<std::string>>(
         "--gpus", [&](const auto& list) { devices.gpus = absl::StrJoin(list, ","); },
         "Which of the visible GPUs to own, such as 0-3, gpu:1 or a UUID, or none [all]")
      ->type_name("LIST");
  AddCount(app, "--cpu-threads", devices.cpu_threads, 1, 4096,
           "Compute on at most this many cores [all]");
  AddCount(app, "--cpu-devices", devices.cpu_devices, 1, 256,
           "Divide the cores into this many devices");
  AddCount(app, "--emulate-gpus", devices.emulated_gpus, 0, 64, "Add CPU workers that act as GPUs");
  AddCount(app, "--split-gpus", devices.split_gpus, 1, 16,
           "Make this many devices of each real GPU");
  AddSize(app, "--emulated-gpu-memory", devices.emulated_gpu_memory,
          "Each emulated GPU's memory [an equal share of half the host's budget]");
  AddSize(app, "--host-memory", devices.host_memory,
          "The most that tensors may take on the host [three quarters of it, less emulated GPUs']");
  app.add_flag("--no-batching", options.no_batching, "Run each call of a model by itself");
  app.add_flag("--fixed-costs", devices.fixed_costs,
               "Plan by estimated speeds, and neither measure nor store any");
  AddTime(app, "--tensor-grace", options.tensor_grace,
          "How long an unnamed resident tensor outlives its client [10m]");
  AddLeaseFlags(app, options.leases);
  AddLimitFlags(app, options);
  AddChoice<LogFormat>(app, "--log-format", options.log_format,
                       {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
                       "How to write the log [text]");
  AddChoice<LogLevel>(
      app, "--log-level", options.log_level,
      {{"debug", LogLevel::kDebug}, {"info", LogLevel::kInfo}, {"warning", LogLevel::kWarning}},
      "The least that is logged; debug has every job [info]");
}

// It has flags of its own, since the command line's would hide a mistake in the file.
void CheckSettings(const Settings& settings) {
  ServerOptions ignored;
  CLI::App app;
  AddFlags(app, ignored);
  ApplySettings(settings, app);
}

}  // namespace

std::variant<ServerOptions, int> ParseOptions(int argc, char** argv) {
  ServerOptions options;
  CLI::App app("Owns this machine's GPUs and CPUs, and runs tensor graphs on them.",
               "gpuyard-server");
  AddFlags(app, options);
  try {
    app.parse(argc, argv);
    if (const auto path = app["--config"]->as<std::string>(); !path.empty()) {
      const absl::StatusOr<Settings> settings = ReadConfigFile(path, CheckSettings);
      if (!settings.ok()) {
        std::cerr << "gpuyard-server: " << settings.status().message() << '\n';
        return 2;
      }
      ApplySettings(*settings, app);
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.diagnose) {
    // It must not get in the way of a server that runs with the same config file.
    options.is_private = true;
    options.listen.clear();
    options.http.clear();
    options.health.clear();
    options.devices.lock_gpus = false;
  }
  if (options.is_private) options.drain_timeout = {};
  if (options.access.folder.empty() && !options.state_dir.empty() && !options.is_private) {
    options.access.folder = options.state_dir / "access";
  }
  options.state_dir_given = app.count("--state-dir") > 0;
  return options;
}

}  // namespace gpuyard::server
