// What every command needs: its servers, Ctrl-C, and a way to tell the user things.
#pragma once

#include <stop_token>
#include <string_view>

#include "client/cli/command_line.h"
#include "client/cpp/device_client.h"
#include "client/cpp/job_client.h"
#include "client/cpp/lease_client.h"
#include "client/cpp/model_client.h"
#include "client/cpp/run_client.h"
#include "client/cpp/status_client.h"
#include "client/cpp/tensor_client.h"

namespace gpuyard::cli {

// A command's servers. One deadline covers the connecting and all its calls.
struct Session {
  // It shows no warnings itself, since they could land on a progress bar.
  static absl::StatusOr<Session> Open(const CommonFlags& flags, const internal::Call& call);
  // Until --timeout or Ctrl-C.
  static absl::StatusOr<Session> Open(const CommonFlags& flags);

  internal::DeviceClient devices() const { return internal::DeviceClient(*nodes); }
  internal::JobClient jobs() const { return internal::JobClient(*nodes); }
  internal::LeaseClient leases() const { return internal::LeaseClient(*nodes); }
  internal::ModelClient models() const { return internal::ModelClient(*nodes); }
  internal::RunClient runs() const { return internal::RunClient(*nodes); }
  internal::StatusClient status() const { return internal::StatusClient(*nodes); }
  internal::TensorClient tensors() const { return internal::TensorClient(*nodes); }

  std::shared_ptr<internal::Nodes> nodes;
  internal::Call call;
};

// From the first call on, SIGINT requests a stop. A second SIGINT ends the process.
std::stop_token StopOnInterrupt();

// Writes a line such as "warning: ..." to standard error, with control characters escaped.
void Say(std::string_view kind, std::string_view message);

bool IsTerminal(int fd);

}  // namespace gpuyard::cli
