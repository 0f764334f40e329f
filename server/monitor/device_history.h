#pragma once

#include <deque>

#include "gpuyard/v1/history.pb.h"
#include "server/monitor/device_state.h"
#include "server/store/store.h"

namespace gpuyard::server {

// Keeps a month of each device's readings, in steps that are longer for older times, so that its
// size is fixed. Use it only from the executor's actions.
class DeviceHistory {
 public:
  static constexpr std::chrono::days kLongestPeriod{30};

  // It reads the stored history from `database` before it returns.
  DeviceHistory(Executor& executor, const StatusSources& sources, Database& database, Store& store);

  // Stores the steps that have changed.
  void Flush();

  // With `max_steps` 0 it gives every step of the period.
  v1::DeviceHistory Describe(int32_t device, std::chrono::seconds period, int64_t max_steps) const;

 private:
  // These are in the order of the table's columns.
  enum Quantity : uint8_t { kBusy, kUtilization, kMemory, kTemperature, kPower, kQuantities };
  using Sample = std::array<std::optional<double>, kQuantities>;

  // Sums and counts, unlike means, can be added to those of another step.
  struct Step {
    int64_t start = 0;  // In seconds since 1970.
    std::array<double, kQuantities> sums{};
    std::array<int32_t, kQuantities> counts{};
    std::array<int32_t, DeviceState::kNames.size()> states{};
    bool unstored = false;

    void Add(const Step& other);
    const char* StateName() const;
  };

  struct Resolution {
    int64_t step_seconds;
    int64_t period_seconds;
  };
  static constexpr std::array<Resolution, 3> kResolutions = {
      {{10, 3600}, {300, 86400}, {7200, std::chrono::seconds(kLongestPeriod).count()}}};

  // Oldest first. There is no step for a time at which the server was down.
  using Series = std::deque<Step>;

  void Load(Database& database);
  void TakeSamples();
  Sample SampleOf(int32_t device) const;
  std::string KeyOf(int32_t device) const;

  const StatusSources sources_;
  Store& store_;
  std::vector<std::array<Series, kResolutions.size()>> devices_;
  int64_t stored_at_;
};

}  // namespace gpuyard::server
