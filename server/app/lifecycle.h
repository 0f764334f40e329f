// The main thread's part in a running server, and the order in which that stops.
#pragma once

#include "common/unique_fd.h"
#include "server/api/grpc/rpc_server.h"
#include "server/app/core.h"

namespace gpuyard::server {

// SIGTERM, Ctrl-C, or for a private server the end of its standard input.
class StopRequests {
 public:
  // Make it before any thread starts, so that all inherit the signal mask.
  explicit StopRequests(bool is_private);

  // Returns whether one came in that time.
  bool Await(std::chrono::milliseconds time);

 private:
  UniqueFd signals_;
  bool watches_input_;
};

// Keeps the health checks, the users and the stalled streams up to date until a request comes. Then
// it takes no more jobs, gives those that are running `drain_timeout`, and ends every call.
void ServeUntilStopped(Core& core, RpcServer& server, StopRequests& requests,
                       Clock::duration drain_timeout);

// Ends the workers, and waits for the last writes.
void WindUp(Core& core);

// Tells systemd, if it is listening, such as "READY=1".
void NotifyServiceManager(std::string_view state);

}  // namespace gpuyard::server
