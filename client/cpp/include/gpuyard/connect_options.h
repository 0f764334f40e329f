// How a Pool reaches a server, or starts its own.
//
//   Pool::Connect("host:7460", {.connect_timeout = 30s});
//   Pool::Local({.emulate_gpus = 2});
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "gpuyard/call_options.h"

namespace gpuyard {

struct ConnectOptions {
  // On the server's machine, pass large tensors through shared memory instead of streaming them.
  bool shared_memory = true;
  // How long Connect waits for a server that is silent, and how long later calls keep retrying
  // one that has gone away.
  Seconds connect_timeout = Seconds(5);
  // Gets each warning of each job and plan. If unset, each new warning goes to standard error.
  std::function<void(const std::string&)> on_warning = {};
};

// The flags of gpuyard-server that have the same names. Those left unset keep its defaults.
struct LocalOptions {
  std::optional<std::string> gpus = {};
  std::optional<int> cpu_devices = {};
  std::optional<int> emulate_gpus = {};
  std::optional<std::string> emulated_gpu_memory = {};  // Such as "512MiB".
  std::optional<int> split_gpus = {};
  std::optional<std::string> host_memory = {};
};

}  // namespace gpuyard
