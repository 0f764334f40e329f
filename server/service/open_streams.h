#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "server/service/limits.h"

namespace gpuyard::server {

// Counts the streaming calls, and finds the transfers that have stalled. Thread-safe.
class OpenStreams {
 public:
  using OnStall = std::function<void(const absl::Status&)>;

  // One call's place among them.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Call these around each read or write that holds memory or disk. If Moved returns false, the
    // call has been left to `on_stall`.
    void Expect() { state_ = State::kWaiting; }
    bool Moved(size_t bytes);

   private:
    friend OpenStreams;
    enum class State : uint8_t { kResting, kWaiting, kStalled };

    OpenStreams* streams_ = nullptr;
    std::list<Ticket*>::iterator place_;
    OnStall on_stall_;
    std::atomic<State> state_ = State::kResting;
    std::atomic<int64_t> waited_seconds_ = 0;
    size_t moved_bytes_ = 0;
  };

  explicit OpenStreams(const LimitOptions& options) : options_(options) {}

  // `on_stall` is null for a call that moves no tensors.
  absl::Status Open(Ticket& ticket, OnStall on_stall = nullptr);
  // Call it once a second.
  void EndStalled();
  bool has_transfers();
  // The error that `on_stall` gets.
  absl::Status StallError() const;

 private:
  const LimitOptions options_;
  std::mutex mutex_;
  std::list<Ticket*> tickets_;
};

}  // namespace gpuyard::server
