#pragma once

#include "server/pool/pool.h"

namespace gpuyard::server {

// A worker that holds one model in ONNX Runtime, and the memory that is reserved for it.
// Use it only from the executor's actions.
class Replica : public std::enable_shared_from_this<Replica> {
 public:
  // It keeps itself and `reservation` until its process has gone.
  static absl::StatusOr<std::shared_ptr<Replica>> Start(Pool& pool, const WorkerLauncher& launcher,
                                                        int32_t device, BlockRef reservation);

  Replica(Pool& pool, int32_t device, BlockRef reservation)
      : pool_(pool),
        device_(device),
        bytes_(reservation->bytes),
        reservation_(std::move(reservation)) {}

  int32_t device() const { return device_; }
  int64_t bytes() const { return bytes_; }
  // Null once it has gone.
  const BlockRef& reservation() const { return reservation_; }
  // Whether further jobs may count on it.
  bool usable() const { return state_ == State::kUsable; }
  bool takes_orders() const { return state_ != State::kDismissed; }

  // A job holds it from its admission until its call has ended.
  void Hold() { ++holds_; }
  void Release();

  // A call that it no longer takes is answered with a failure.
  void Run(StageOrder order);
  void Cancel(uint64_t job);

  // It exits once no job holds it.
  void Stop();
  // It exits once it has answered the orders that it has been sent.
  void Dismiss();

  std::optional<StageDone> loaded;  // The answer to its LoadModel.
  bool uses_tf32 = false;
  int64_t calls_ended = 0;
  Clock::time_point last_used;

 private:
  enum class State : uint8_t { kUsable, kStopping, kDismissed };

  void Send(StageOrder order);
  void ExitIfDue();

  Pool& pool_;
  const int32_t device_;
  const int64_t bytes_;
  BlockRef reservation_;
  Worker* worker_ = nullptr;
  State state_ = State::kUsable;
  int32_t holds_ = 0;
  int32_t unanswered_ = 0;
};

}  // namespace gpuyard::server
