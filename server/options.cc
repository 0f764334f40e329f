#include "server/options.h"

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "common/text.h"
#include "common/time_text.h"
#include "server/graph/ops.h"

namespace gpuyard::server {
namespace {

std::filesystem::path DefaultStateDir() {
  const auto folder = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value == nullptr ? "" : value);
  };
  if (!folder("XDG_STATE_HOME").empty()) return folder("XDG_STATE_HOME") / "gpuyard";
  return folder("HOME").empty() ? "" : folder("HOME") / ".local/state/gpuyard";
}

void AddSize(CLI::App& app, const std::string& flag, std::optional<int64_t>& bytes,
             const std::string& help) {
  const auto read = [&bytes, flag](const std::string& text) {
    const absl::StatusOr<int64_t> parsed = ParseBytes(text);
    if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(parsed.status().message()));
    if (*parsed == 0) throw CLI::ValidationError(flag, "the size must not be 0");
    bytes = *parsed;
  };
  app.add_option_function<std::string>(flag, read, help)->type_name("SIZE");
}

template <typename Target>
void AddTime(CLI::App& app, const std::string& flag, Target& time, const std::string& help) {
  constexpr double kTenYears = 10 * 366 * 86400.0;
  const auto read = [&time, flag](const std::string& text) {
    const absl::StatusOr<double> seconds = ParseSeconds(text);
    if (!seconds.ok()) throw CLI::ValidationError(flag, std::string(seconds.status().message()));
    if (*seconds > kTenYears) throw CLI::ValidationError(flag, "the limit is ten years");
    time = FromSeconds(*seconds);
  };
  app.add_option_function<std::string>(flag, read, help)->type_name("TIME");
}

void AddLeaseFlags(CLI::App& app, LeaseOptions& leases) {
  app.add_option("--jobs-only-gpus", leases.jobs_only_gpus,
                 "GPUs that are never leased, by number or UUID")
      ->delimiter(',')
      ->type_name("LIST");
  AddTime(app, "--max-lease", leases.max_length, "The longest that a lease lasts [no limit]");
  AddTime(app, "--reclaim-idle", leases.reclaim_idle_after,
          "End a lease whose GPUs have all been idle this long [never]");
  AddTime(app, "--idle-warning", leases.idle_warning_after,
          "Warn a holder whose GPU is idle this long while it keeps the CPU busy [1m]");
}

template <typename Value, typename Target>
void AddChoice(CLI::App& app, const std::string& flag, Target& target,
               const std::map<std::string, Value>& choices, const std::string& help) {
  app.add_option_function<std::string>(
         flag, [&target, choices](const std::string& word) { target = choices.at(word); }, help)
      ->check(CLI::IsMember(choices));
}

}  // namespace

std::variant<ServerOptions, int> ParseOptions(int argc, char** argv) {
  ServerOptions options;
  DeviceOptions& devices = options.devices;
  std::string state_dir = DefaultStateDir();
  CLI::App app("Owns this machine's GPUs and CPUs, and runs tensor graphs on them.",
               "gpuyard-server");
  app.set_version_flag("--version", "gpuyard-server " GPUYARD_VERSION);
  app.add_flag_callback(
      "--list-ops", [] { throw CLI::CallForVersion(OpTable(), 0); },
      "Print the ops as a Markdown table");
  app.set_config("--config", "", "A TOML file of these flags, named without their dashes")
      ->type_name("FILE");
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.add_option("--listen", options.listen, "host:port or unix:PATH; repeatable [127.0.0.1:7460]")
      ->type_name("ADDR");
  app.add_option("--http", options.http, "Serve Prometheus metrics on this host:port")
      ->type_name("ADDR");
  app.add_flag("--diagnose", options.diagnose,
               "Print what `gpuyard doctor` would find, as JSON, and exit; it takes no GPU");
  app.add_flag("--insecure", options.insecure,
               "Allow an address that other machines can reach, with no TLS or authentication");
  app.add_flag("--private", options.is_private,
               "Serve one program: listen on a socket of its own, and exit when stdin closes");
  app.add_option("--state-dir", state_dir,
                 "Where to keep leases, drains, usage, measured costs and compiled kernels")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option_function<std::string>(
         "--gpus", [&](const std::string& list) { devices.gpus = list; },
         "Which of the visible GPUs to own, by number or UUID, or none [all]")
      ->type_name("LIST");
  const auto add_count = [&](const char* flag, int& count, int least, int most, const char* help) {
    app.add_option(flag, count, help)->check(CLI::Range(least, most))->capture_default_str();
  };
  add_count("--cpu-devices", devices.cpu_devices, 1, 256,
            "Divide the cores into this many devices");
  add_count("--emulate-gpus", devices.emulated_gpus, 0, 64, "Add CPU workers that act as GPUs");
  add_count("--split-gpus", devices.split_gpus, 1, 16, "Make this many devices of each real GPU");
  AddSize(app, "--emulated-gpu-memory", devices.emulated_gpu_memory,
          "Each emulated GPU's memory [an equal share of half the host's budget]");
  AddSize(app, "--host-memory", devices.host_memory,
          "The most that tensors may take on the host [three quarters of it, less emulated GPUs']");
  app.add_flag("--fixed-costs", devices.fixed_costs,
               "Plan by estimated speeds, and neither measure nor store any");
  app.add_option("--tensor-grace", options.tensor_grace_seconds,
                 "Seconds that an unnamed resident tensor outlives its client")
      ->check(CLI::Range(0.01, 1e7))
      ->capture_default_str();
  AddLeaseFlags(app, options.leases);
  AddChoice<LogFormat>(app, "--log-format", options.log_format,
                       {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
                       "How to write the log [text]");
  AddChoice<LogLevel>(
      app, "--log-level", options.log_level,
      {{"debug", LogLevel::kDebug}, {"info", LogLevel::kInfo}, {"warning", LogLevel::kWarning}},
      "The least that is logged; debug has every job [info]");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.diagnose) {
    // It must not get in the way of a server that runs with the same config file.
    options.is_private = true;
    options.listen.clear();
    options.http.clear();
    devices.lock_gpus = false;
  }
  options.state_dir = state_dir;
  options.state_dir_given = app.count("--state-dir") > 0;
  return options;
}

}  // namespace gpuyard::server
