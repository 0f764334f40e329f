// gpuyard devices

#include <unistd.h>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/session.h"
#include "client/cli/status_json.h"
#include "common/status_macros.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

struct DevicesFlags {
  std::string type;
  bool watch = false;
};

void Print(const CommonFlags& common, const DeviceList& list) {
  if (common.json) {
    std::cout << Dump(DevicesJson(list)) << '\n';
  } else {
    if (list.devices.empty()) std::cout << "There are no such devices.\n";
    std::cout << list;
  }
}

absl::Status Watch(const Pool& pool, const CommonFlags& common, const DevicesFlags& flags) {
  const bool redraw = !common.json && IsTerminal(STDOUT_FILENO);
  bool first = true;
  const auto show = [&](const DeviceList& list) {
    if (redraw) std::cout << "\x1b[H\x1b[2J";
    if (!redraw && !common.json && !first) std::cout << '\n';
    first = false;
    Print(common, list);
    return std::cout.flush().good();
  };
  const std::stop_token stop = StopOnInterrupt();
  absl::Status status = pool.WatchDevices(
      show,
      {.type = flags.type, .interval = Seconds(0.5), .timeout = common.timeout, .stop = stop});
  // Ctrl-C and --timeout are the ways to end a watch.
  if (stop.stop_requested() || (absl::IsDeadlineExceeded(status) && !first))
    return absl::OkStatus();
  return status;
}

absl::Status ShowDevices(const CommonFlags& common, const DevicesFlags& flags) {
  ASSIGN_OR_RETURN(const Pool pool, OpenPool(common));
  if (flags.watch) return Watch(pool, common, flags);
  ASSIGN_OR_RETURN(const DeviceList list,
                   pool.Devices(flags.type, {common.timeout, StopOnInterrupt()}));
  Print(common, list);
  return absl::OkStatus();
}

}  // namespace

void AddDeviceCommands(Command program) {
  auto& flags = program.Keep<DevicesFlags>();
  const Command devices =
      program.Add("devices", "List the server's GPUs and CPUs",
                  [&flags](const CommonFlags& common) { return ShowDevices(common, flags); });
  devices.Text("--type", "GPU|CPU", flags.type, "List only GPUs, or only CPUs")
      .OneOf({"GPU", "CPU"});
  devices.Switch("--watch", flags.watch, "List them again at each change, until Ctrl-C");
}

}  // namespace gpuyard::cli
