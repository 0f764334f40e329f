// The groups of commands of `gpuyard`. Each declares its commands and flags in its own file.
#pragma once

#include "client/cli/command_line.h"

namespace gpuyard::cli {

void AddAccessCommands(Command program);
void AddClusterCommands(Command program);
void AddVersionCommand(Command program);
void AddDeviceCommands(Command program);
void AddDoctorCommand(Command program);
void AddJobCommands(Command program);
void AddModelCommands(Command program);
void AddStatusCommands(Command program);
void AddTensorCommands(Command program);
void AddTopCommand(Command program);
void AddTrustCommand(Command program);
void AddWebCommand(Command program);
void AddLeaseCommands(Command program);
void AddLeaseRunCommand(Command lease);
void AddLimitsCommand(Command program);
void AddQueueCommands(Command program);
void AddFreeGpuCommand(Command program);
void AddDrainCommands(Command program);

}  // namespace gpuyard::cli
