#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "client/cpp/call.h"

namespace gpuyard::internal {

class Connection;

// Renews the unnamed resident tensors that have handles, and frees those that lose their last.
// Thread-safe.
class TensorKeeper {
 public:
  explicit TensorKeeper(Connection* connection) : connection_(*connection) {}
  ~TensorKeeper();

  void Hold(const std::string& id);
  // Frees the tensor before it returns, so that the next job has the memory. If the server does
  // not answer at once, it leaves that to the background.
  void Drop(const std::string& id);

 private:
  void Work(const std::stop_token& stop);
  bool Free(const std::vector<std::string>& ids, Seconds patience,
            const std::stop_token& stop = {});

  Connection& connection_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, int> holds_;
  std::vector<std::string> unfreed_;
  std::jthread thread_;  // Started by the first Hold.
};

}  // namespace gpuyard::internal
