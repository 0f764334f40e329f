// What every command needs: a pool, Ctrl-C, and a way to tell the user things.
#pragma once

#include <stop_token>
#include <string_view>

#include "client/cli/command_line.h"

namespace gpuyard::cli {

// The pool shows no warnings itself, since they could land on a progress bar.
absl::StatusOr<Pool> OpenPool(const CommonFlags& flags);

// From the first call on, SIGINT requests a stop. A second SIGINT ends the process.
std::stop_token StopOnInterrupt();

// Writes a line such as "warning: ..." to standard error, with control characters escaped.
void Say(std::string_view kind, std::string_view message);

bool IsTerminal(int fd);

}  // namespace gpuyard::cli
