#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "server/auth/authenticator.h"
#include "server/base/log.h"
#include "server/detached/job_store.h"
#include "server/leases/lease_options.h"
#include "server/pool/inventory.h"
#include "server/service/limits.h"

namespace gpuyard::server {

struct ServerOptions {
  std::vector<std::string> listen;
  std::vector<std::string> http;
  std::string health;  // Empty for no address of its own.
  bool diagnose = false;
  bool no_batching = false;
  bool insecure = false;
  bool insecure_metrics = false;
  bool is_private = false;
  std::filesystem::path state_dir;  // Empty if the user has no home to put it in.
  bool state_dir_given = false;
  std::optional<LogLevel> log_level;
  LogFormat log_format = LogFormat::kText;
  DeviceOptions devices;
  LeaseOptions leases;
  AccessOptions access;
  LimitOptions limits;
  DetachedOptions detached;
  int64_t tensor_disk = int64_t{20} << 30;
  int64_t model_disk = int64_t{50} << 30;
  std::filesystem::path model_repository;  // Empty for none.
  Clock::duration tensor_grace = std::chrono::minutes(10);
  Clock::duration hang_timeout = std::chrono::minutes(2);
  Clock::duration drain_timeout = std::chrono::seconds(30);
};

// Reads the flags and the config file. After help or a mistake, gives the exit status instead.
std::variant<ServerOptions, int> ParseOptions(int argc, char** argv);

}  // namespace gpuyard::server
