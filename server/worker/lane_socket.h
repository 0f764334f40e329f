#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>

#include "common/unique_fd.h"
#include "server/base/spin_wait.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

// The worker's end of one lane. The thread that runs stages also reads it, which saves a hand-over
// between threads on every stage.
class LaneSocket {
 public:
  struct Received {
    WorkerRequest request;
    UniqueFd fd;             // For a MapSlab.
    bool cancelled = false;  // For a RunStage.
  };

  explicit LaneSocket(int fd) : socket_(fd) {}

  // Waits for the next request, which is never a CancelJob. Empty once the server has hung up.
  std::optional<Received> Next();
  // Whether no request comes, and the server stays, for this long.
  bool StaysIdle(std::chrono::milliseconds time);
  // A reply that `may_wait` goes out with the next one, or when there is nothing left to do.
  void Answer(const WorkerReply& reply, bool may_wait = false);
  // The next request, if it is a stage and has come.
  const RunStage* NextStage() const;

 private:
  // Returns whether any bytes came.
  bool Read(int flags);
  void Flush();
  void Accept(WorkerRequest request);

  UniqueFd socket_;
  SpinWait spin_;
  bool closed_ = false;
  std::string partial_;
  std::string unsent_;
  std::deque<UniqueFd> fds_;
  std::deque<Received> queue_;
};

}  // namespace gpuyard::server
