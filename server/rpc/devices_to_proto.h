#pragma once

#include "gpuyard/v1/devices.pb.h"
#include "server/rpc/core.h"

namespace gpuyard::server {

// Those of one type ("GPU" or "CPU"), or all if it is empty. The server's own GPUs come first, in
// the inventory's order. Call it from an action.
std::vector<v1::Device> DescribeDevices(Core& core, std::string_view type);

}  // namespace gpuyard::server
