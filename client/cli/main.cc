#include "client/cli/commands.h"

namespace gpuyard::cli {
namespace {

// Help lists the commands in this order.
void AddAllCommands(Command program) {
  AddDeviceCommands(program);
  AddTopCommand(program);
  AddWebCommand(program);
  AddDoctorCommand(program);
  AddStatusCommands(program);
  AddJobCommands(program);
  AddTensorCommands(program);
  AddModelCommands(program);
  AddLeaseCommands(program);
  AddQueueCommands(program);
  AddFreeGpuCommand(program);
  AddLimitsCommand(program);
  AddDrainCommands(program);
  AddAccessCommands(program);
  AddTrustCommand(program);
  AddClusterCommands(program);
  AddVersionCommand(program);
}

}  // namespace
}  // namespace gpuyard::cli

int main(int argc, char** argv) {
  return gpuyard::cli::RunCommandLine(argc, argv, gpuyard::cli::AddAllCommands);
}
