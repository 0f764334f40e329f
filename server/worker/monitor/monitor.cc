#include "server/worker/monitor/monitor.h"

#include <sys/socket.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "common/unix_socket.h"
#include "gpuyard/errors.h"
#include "server/worker/monitor/card_reader.h"

namespace gpuyard::server {
namespace {

// Exits once the server has gone, without waiting for threads that may be stuck in the driver.
uint64_t AwaitRound() {
  uint64_t round = 0;
  ssize_t count = 0;
  do {
    count = recv(kMonitorFd, &round, sizeof(round), MSG_WAITALL);
  } while (count < 0 && errno == EINTR);
  if (count != sizeof(round)) std::_Exit(0);
  return round;
}

class CardThreads {
 public:
  void Start(const Nvml& nvml, int32_t card, std::string uuid) {
    std::thread([this, card, reader = CardReader(nvml, std::move(uuid))]() mutable {
      Serve(card, reader);
    }).detach();
  }

  void Ask(uint64_t round) {
    wanted_ = round;
    wanted_.notify_all();
  }

  void Send(const GpuSample& sample) {
    const std::string frame = EncodeSample(sample);
    const std::lock_guard lock(socket_mutex_);
    for (std::string_view rest = frame; !rest.empty();) {
      const ssize_t sent = SendWithFd(kMonitorFd, rest, -1);
      if (sent < 0) std::_Exit(0);
      rest.remove_prefix(sent);
    }
  }

 private:
  [[noreturn]] void Serve(int32_t card, CardReader& reader) {
    bool linked = false;
    for (uint64_t round = 0;;) {
      wanted_.wait(round);
      round = wanted_;
      GpuSample sample = reader.Read();
      sample.card = card;
      sample.round = round;
      if (sample.error.empty() && !std::exchange(linked, true)) {
        for (const auto& [other, device] : Join(card, reader.card())) {
          sample.links.push_back({other, reader.ClosenessTo(device)});
        }
      }
      Send(sample);
    }
  }

  // Gives the cards that have answered so far. To ask about a link to any other might hang.
  std::map<int32_t, nvmlDevice_t> Join(int32_t card, nvmlDevice_t device) {
    const std::lock_guard lock(answered_mutex_);
    std::map<int32_t, nvmlDevice_t> others = answered_;
    answered_[card] = device;
    return others;
  }

  std::atomic<uint64_t> wanted_ = 0;
  std::mutex socket_mutex_;
  std::mutex answered_mutex_;
  std::map<int32_t, nvmlDevice_t> answered_;
};

}  // namespace

void ServeMonitor(std::span<const std::string_view> uuids) {
  CardThreads threads;
  uint64_t round = AwaitRound();
  absl::StatusOr<Nvml> nvml = LoadNvml();
  for (; !nvml.ok(); nvml = LoadNvml()) {
    for (int32_t card = 0; card < std::ssize(uuids); ++card) {
      threads.Send({.card = card,
                    .round = round,
                    .error = std::string(nvml.status().message()),
                    .driver_mismatch = ErrorReason(nvml.status()) == "DRIVER_MISMATCH"});
    }
    round = AwaitRound();
  }
  for (int32_t card = 0; card < std::ssize(uuids); ++card) {
    threads.Start(*nvml, card, std::string(uuids[card]));
  }
  for (;; round = AwaitRound()) threads.Ask(round);
}

}  // namespace gpuyard::server
