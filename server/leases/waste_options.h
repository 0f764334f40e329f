#pragma once

#include <optional>

#include "server/base/executor.h"

namespace gpuyard::server {

// When a lease counts as waste, and what follows. docs/leases.md gives the flags.
struct WasteOptions {
  // Unset, each kind of idleness has a default of its own.
  std::optional<Clock::duration> idle_warning_after;
  // How long after its warning a command is asked to stop. Unset is never.
  std::optional<Clock::duration> stop_forgotten;
  std::optional<Clock::duration> stop_overrun;
  std::optional<Clock::duration> stop_idle_while_waiting;
};

}  // namespace gpuyard::server
