// Finds the shell for which `$(gpuyard free-gpu)` runs, which is often not the parent.
#pragma once

#include <vector>

#include "common/process_identity.h"

namespace gpuyard::cli {

// The ancestor that reads this process's standard output, through any filters such as `| head`.
// If that is the subshell of another `$(...)`, which ends as soon as it has passed the text on, the
// reader of that one follows, and so on. Empty if no ancestor reads it.
std::vector<ProcessStatus> FindOutputReaders();

// True for a script that runs as `$(script)`, and so may only be passing the text on.
bool IsCapturedScript(const ProcessStatus& process);

}  // namespace gpuyard::cli
