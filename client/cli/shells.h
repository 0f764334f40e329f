// Tells shells from other programs, and ends a script whose command has failed it.
#pragma once

#include "common/process_identity.h"

namespace gpuyard::cli {

// True for bash, dash, zsh and their kin, whatever script they run.
bool IsShell(const ProcessStatus& process);

// True if a person may be typing to this shell. A subshell is not interactive.
bool IsInteractive(const ProcessStatus& shell);

// Ends an ancestor shell that waits for this process, and returns once it has gone. It lets an
// EXIT trap run where the shell allows that.
void EndShell(const ProcessStatus& shell);

}  // namespace gpuyard::cli
