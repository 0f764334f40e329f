// The way to one server, which a Pool and its handles share. It shakes hands when that is due,
// and repeats failed calls.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "client/cpp/channel.h"
#include "client/cpp/handshake.h"
#include "client/cpp/private_server.h"
#include "client/cpp/tensor_keeper.h"
#include "gpuyard/connect_options.h"

namespace gpuyard::internal {

// Thread-safe.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Action = absl::FunctionRef<absl::Status(const Attempt&)>;

  // `task` is the server's number, if it is one of a cluster. `server` is null unless the
  // connection owns a private one.
  Connection(Address address, std::optional<int32_t> task, ConnectOptions options,
             std::unique_ptr<PrivateServer> server);

  // Shakes hands if that is due, which a call otherwise does, with no retries.
  absl::Status Open(const Call& call);

  const std::string& address() const { return address_.Current().text; }
  std::optional<int32_t> task() const { return task_; }
  // Such as "/task:2/device:GPU:0" in a cluster.
  std::string FullName(std::string_view device) const;
  const ConnectOptions& options() const { return options_; }
  Channel& channel() { return channel_; }
  TensorKeeper& keeper() { return keeper_; }
  // True if the last handshake proved that the server is on this machine.
  bool HasSession() { return handshake_.HasSession(); }

  // How long a destructor may wait for the server: `usual`, unless the last call has just waited
  // for it in vain.
  Seconds Patience(Seconds usual) const { return silent_ ? std::min(usual, kPartingTime) : usual; }

  // Runs `action`, again with a new session if the old one has expired.
  absl::Status Try(const Call& call, Action action);
  // Try, and again while the server is away, for up to `connect_timeout` in a row.
  absl::Status Retry(const Call& call, Action action);

  template <typename Request, typename Response>
  absl::Status Send(const Call& call, const Request& request, Response* response) {
    return Retry(call,
                 [&](const Attempt& attempt) { return channel_.Send(attempt, request, response); });
  }
  template <typename Request, typename Response>
  absl::Status SendOnce(const Call& call, const Request& request, Response* response) {
    return Try(call,
               [&](const Attempt& attempt) { return channel_.Send(attempt, request, response); });
  }

  std::string NewRequestId();
  void ShowWarnings(const std::vector<std::string>& warnings);

 private:
  absl::Status TryOnce(const Call& call, Action action);
  absl::Status TooOld(const Call& call);
  absl::Status Unreachable(std::string_view cause) const;

  const std::unique_ptr<PrivateServer> server_;  // First, so that it outlives every call.
  const Address address_;
  const std::optional<int32_t> task_;
  const ConnectOptions options_;
  Channel channel_;
  Handshake handshake_;
  const std::string request_id_prefix_;
  std::atomic<uint64_t> request_count_ = 0;
  std::atomic<bool> silent_ = false;

  std::mutex mutex_;  // Guards `shown_warnings_`.
  std::set<std::string> shown_warnings_;

  TensorKeeper keeper_{this};  // Last, since its thread uses the rest.
};

}  // namespace gpuyard::internal
