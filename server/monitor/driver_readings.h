#pragma once

#include <deque>

#include "server/leases/readings.h"
#include "server/monitor/card_errors.h"
#include "server/monitor/monitor_process.h"
#include "server/monitor/worker_census.h"

namespace gpuyard::server {

// Readings from NVML, taken in rounds by a child process. Emulated GPUs have none, and no error.
// It must last as long as the server.
class DriverReadings final : public Readings {
 public:
  DriverReadings(EventLoop& loop, const Inventory& inventory,
                 const std::filesystem::path& worker_program, WorkerCensus& census);

  // Begins the regular rounds. `on_first` runs after the first one's subscribers.
  void Start(Action on_first);

  const GpuReading& Of(int32_t gpu) const override { return cards_[card_of_[gpu]].reading; }
  int Closeness(int32_t gpu, int32_t other) const override;
  void Subscribe(std::function<void()> on_read) override;
  void Refresh(Action on_read) override;
  void ExcuseErrors(int32_t gpu) override;

 private:
  // A physical GPU or MIG instance, which several devices share when it is split.
  struct Card {
    std::string uuid;  // Empty if there is nothing to read.
    int32_t parts = 0;
    bool shares_memory = false;
    GpuReading reading;
    uint64_t answered = 0;
    std::optional<Clock::time_point> unanswered_since;
    bool is_slow = false;  // Rounds do not wait for it.
    CardErrors errors;
    bool fault_is_of_errors = false;
    std::map<int32_t, int> closeness;  // By card.
  };

  struct Round {
    uint64_t number = 0;
    Clock::time_point asked;
    Action on_read;
    bool has_answer = false;
    bool ended = false;
  };

  void OnSample(const GpuSample& sample);
  void Record(Card& card, GpuSample sample, Clock::time_point asked);
  void Publish(Card& card, GpuReading reading);
  void EndAnsweredRounds();
  // Ends this round and all before it, whatever has yet to answer.
  void EndRounds(uint64_t last);
  void ForgetStale();

  EventLoop& loop_;
  WorkerCensus& census_;
  std::vector<Card> cards_;  // The monitor's, in its order, then one for all other GPUs.
  std::vector<int32_t> card_of_;
  std::optional<MonitorProcess> process_;
  std::deque<Round> rounds_;  // The open ones, and those whose late answers are still of use.
  uint64_t last_round_ = 0;
  Clock::time_point last_answer_;
  std::vector<std::function<void()>> subscribers_;
};

}  // namespace gpuyard::server
