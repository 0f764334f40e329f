#pragma once

#include "gpuyard/v1/devices.pb.h"
#include "server/api/parts.h"
#include "server/leases/privacy.h"

namespace gpuyard::server {

inline Viewer ViewerOf(const Caller& caller) { return {caller.user, caller.is_admin()}; }

// Those of one type ("GPU" or "CPU"), or all if it is empty. The server's own GPUs come first, in
// the inventory's order. Their names start with the caller's task, if it has one. Call it from an
// action.
std::vector<v1::Device> DescribeDevices(const Parts& parts, std::string_view type,
                                        const Caller& caller);

}  // namespace gpuyard::server
