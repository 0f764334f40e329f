// Lays out the screen of `gpuyard top`. It touches neither the terminal nor the server.
#pragma once

#include <deque>
#include <map>

#include "gpuyard/command.h"
#include "gpuyard/device.h"
#include "gpuyard/lease.h"
#include "gpuyard/status.h"

namespace gpuyard::cli {

struct QueuedByUser {
  std::string user;
  int waiting = 0;
  int stalled = 0;
};

struct MachineState {
  DeviceList devices;
  std::vector<LeaseInfo> leases;
  std::vector<JobInfo> jobs;          // The active ones first.
  std::vector<CommandInfo> commands;  // The running ones, and the first few that wait.
  std::vector<QueuedByUser> queues;
};

struct ScreenLine {
  enum class Style : uint8_t { kPlain, kTitle, kHeading, kQuiet, kNotice, kAlarm };

  std::string text;
  Style style = Style::kPlain;
};

class TopView {
 public:
  explicit TopView(std::string address) : address_(std::move(address)) {}

  // Adds one step to the history bars. After an error nothing old is shown as if it were true.
  void Update(absl::StatusOr<MachineState> state);

  // At most `height` lines, each of exactly `width` columns.
  std::vector<ScreenLine> Lines(int width, int height) const;

 private:
  std::vector<ScreenLine> DeviceLines(int width, bool with_causes) const;

  const std::string address_;
  absl::StatusOr<MachineState> state_;
  std::map<std::string, std::deque<std::optional<int>>> loads_;  // By device, oldest first.
};

}  // namespace gpuyard::cli
