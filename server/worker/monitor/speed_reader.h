#pragma once

#include <chrono>
#include <future>

#include "server/protocol/samples.h"
#include "server/worker/monitor/nvml.h"

namespace gpuyard::server {

// Reads a card's clocks, energy and PCIe link. NVML takes 40 ms to sample the link, and a lease's
// grant waits for a round of readings, so all but the first are taken in the background.
class SpeedReader {
 public:
  // The latest readings. It begins the next ones if they are due.
  const SpeedReadings& Read(const Nvml& nvml, nvmlDevice_t card);

 private:
  SpeedReadings latest_;
  std::future<SpeedReadings> next_;
  std::optional<std::chrono::steady_clock::time_point> last_begun_;
};

}  // namespace gpuyard::server
