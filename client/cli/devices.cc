// gpuyard devices

#include <unistd.h>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "common/status_macros.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

struct DevicesFlags {
  std::string type;
  bool watch = false;
};

void Print(const CommonFlags& common, const internal::AllDevices& all) {
  if (common.json) {
    std::cout << Dump(DevicesJson(all.message)) << '\n';
  } else {
    const DeviceList list = internal::ToDeviceList(all);
    if (list.devices.empty()) std::cout << "There are no such devices.\n";
    std::cout << list;
  }
}

absl::Status Watch(const Session& session, const CommonFlags& common, const DevicesFlags& flags) {
  const bool redraw = !common.json && IsTerminal(STDOUT_FILENO);
  bool first = true;
  const auto show = [&](const internal::AllDevices& all) {
    if (redraw) std::cout << "\x1b[H\x1b[2J";
    if (!redraw && !common.json && !first) std::cout << '\n';
    first = false;
    Print(common, all);
    return std::cout.flush().good();
  };
  absl::Status status = session.devices().Watch(session.call, flags.type, Seconds(0.5), show);
  // Ctrl-C and --timeout are the ways to end a watch.
  if (session.call.stop().stop_requested() || (absl::IsDeadlineExceeded(status) && !first))
    return absl::OkStatus();
  return status;
}

absl::Status ShowDevices(const CommonFlags& common, const DevicesFlags& flags) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  if (flags.watch) return Watch(session, common, flags);
  ASSIGN_OR_RETURN(const auto all, session.devices().List(session.call, flags.type));
  Print(common, all);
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
