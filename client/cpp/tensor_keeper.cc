#include "client/cpp/tensor_keeper.h"

#include <algorithm>

#include "client/cpp/connection.h"
#include "client/cpp/messages.h"

namespace gpuyard::internal {
namespace {

constexpr Seconds kFreeTimeout(2);
constexpr Seconds kRenewTimeout(20);
constexpr Seconds kRetryDelay(1);
constexpr Seconds kLeastRenewDelay(0.01);

}  // namespace

TensorKeeper::~TensorKeeper() {
  thread_ = {};
  // Whatever this misses expires on the server.
  if (!unfreed_.empty()) Free(unfreed_, connection_.Patience(kFreeTimeout));
}

void TensorKeeper::Hold(const std::string& id) {
  const std::lock_guard lock(mutex_);
  ++holds_[id];
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
  }
  if (holds_.size() == 1) changed_.notify_one();
}

void TensorKeeper::Drop(const std::string& id) {
  std::unique_lock lock(mutex_);
  if (--holds_[id] > 0) return;
  holds_.erase(id);
  // After one failure, further handles do not each wait for the server.
  if (unfreed_.empty()) {
    lock.unlock();
    if (Free({id}, connection_.Patience(kFreeTimeout))) return;
    lock.lock();
  }
  unfreed_.push_back(id);
  changed_.notify_one();
}

bool TensorKeeper::Free(const std::vector<std::string>& ids, Seconds patience,
                        const std::stop_token& stop) {
  v1::FreeTensorsRequest request;
  request.mutable_ids()->Assign(ids.begin(), ids.end());
  v1::FreeTensorsResponse response;
  return connection_.SendOnce(Call(patience, stop), request, &response).ok();
}

void TensorKeeper::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Clock::time_point renew_at = Clock::now();
  while (changed_.wait(lock, stop, [&] { return !holds_.empty() || !unfreed_.empty(); }) &&
         !stop.stop_requested()) {
    if (!holds_.empty() && Clock::now() >= renew_at) {
      v1::RenewTensorsRequest request;
      for (const auto& [id, count] : holds_) request.add_ids(id);
      v1::RenewTensorsResponse response;
      lock.unlock();
      const bool renewed = connection_.SendOnce(Call(kRenewTimeout, stop), request, &response).ok();
      lock.lock();
      renew_at = After(renewed ? std::max(ToSeconds(response.renew_after()), kLeastRenewDelay)
                               : kRetryDelay);
    }
    if (unfreed_.empty()) {
      changed_.wait_until(lock, stop, renew_at, [&] { return !unfreed_.empty(); });
      continue;
    }
    const std::vector<std::string> ids = unfreed_;
    lock.unlock();
    const bool freed = Free(ids, kFreeTimeout, stop);
    lock.lock();
    if (freed) {
      unfreed_.erase(unfreed_.begin(), unfreed_.begin() + std::ssize(ids));
    } else {
      changed_.wait_for(lock, stop, kRetryDelay, [] { return false; });
    }
  }
}

}  // namespace gpuyard::internal
