// Arguments may hold secrets, so only a command's owner and admins see them. Text that is the same
// for every caller, such as a cause, a notice or a line of the log, has only the program's name.
#pragma once

#include <string>
#include <string_view>

#include "server/leases/lease.h"
#include "server/leases/readings.h"

namespace gpuyard::server {

struct Viewer {
  std::string user;
  bool is_admin = false;
};

// Such as "python" for "/usr/bin/python train.py". A process can put its arguments into its own
// name, so the name ends at the first character that is unusual in one.
std::string ProgramName(std::string_view command);

std::string PurposeFor(const Viewer& viewer, const Lease& lease);
std::string CommandFor(const Viewer& viewer, const GpuProcess& process);

}  // namespace gpuyard::server
