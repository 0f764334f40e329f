#include "server/serving/batching/gathering.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

constexpr int64_t kLeastCrowd = 4;
// The executor's timers count milliseconds, so a shorter wait would cost more than it saves.
constexpr double kShortestGathering = 0.5e-3;
constexpr double kLongestGathering = 10e-3;
constexpr int32_t kLongestPause = 64;

}  // namespace

bool Gathering::Begin(int64_t wanted_calls, double saved_seconds, Clock::time_point now) {
  if (wanted_calls < kLeastCrowd || saved_seconds < kShortestGathering) return false;
  if (chances_to_skip_ > 0) {
    --chances_to_skip_;
    return false;
  }
  wanted_calls_ = wanted_calls;
  until_ = now + FromSeconds(std::min(saved_seconds, kLongestGathering));
  return true;
}

bool Gathering::GoesOn(int64_t waiting_calls) {
  if (active() && waiting_calls >= wanted_calls_) {
    pause_ /= 2;
    Stop();
  }
  return active();
}

void Gathering::Expire(int64_t waiting_calls, Clock::time_point now) {
  if (!active() || now < until_) return;
  if (4 * waiting_calls < 3 * wanted_calls_) {
    chances_to_skip_ = pause_;
    pause_ = std::min(2 * pause_ + 1, kLongestPause);
  }
  Stop();
}

}  // namespace gpuyard::server
