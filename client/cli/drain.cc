// gpuyard drain and undrain

#include <absl/strings/str_cat.h>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/lease_request.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"

namespace gpuyard::cli {
namespace {

struct DrainFlags {
  std::string device;
  std::string reason;
};

void PrintDeviceState(const CommonFlags& common, const v1::Device& device) {
  if (common.json) {
    std::cout << Dump({{"devices", Json::array({MessageJson(device)})}, {"notes", Json::array()}})
              << '\n';
    return;
  }
  const std::string cause = device.state_cause().empty() ? "" : " (" + device.state_cause() + ")";
  std::cout << internal::Printable(absl::StrCat(device.name(), " is ", device.state(), cause, "."))
            << '\n';
}

absl::Status DrainGpu(const CommonFlags& common, const DrainFlags& flags) {
  RETURN_IF_ERROR(RefuseLocal(common, "drain"));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const v1::Device device,
                   session.devices().Drain(session.call, flags.device, flags.reason));
  PrintDeviceState(common, device);
  return absl::OkStatus();
}

absl::Status UndrainGpu(const CommonFlags& common, const DrainFlags& flags) {
  RETURN_IF_ERROR(RefuseLocal(common, "undrain"));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const v1::Device device, session.devices().Undrain(session.call, flags.device));
  PrintDeviceState(common, device);
  return absl::OkStatus();
}

}  // namespace

void AddDrainCommands(Command program) {
  auto& flags = program.Keep<DrainFlags>();
  const Command drain =
      program.Add("drain", "Stop new jobs and leases on a GPU",
                  [&flags](const CommonFlags& common) { return DrainGpu(common, flags); });
  drain.Text("--reason", "TEXT", flags.reason, "Shown as the cause of its state");
  const Command undrain =
      program.Add("undrain", "Put a drained GPU back into service",
                  [&flags](const CommonFlags& common) { return UndrainGpu(common, flags); });
  for (const Command command : {drain, undrain}) {
    command.Text("DEVICE", "", flags.device, "A GPU, such as gpu:1 or its UUID").Required();
  }
}

}  // namespace gpuyard::cli
