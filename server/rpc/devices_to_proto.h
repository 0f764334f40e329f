#pragma once

#include "gpuyard/v1/devices.pb.h"
#include "server/rpc/core.h"

namespace gpuyard::server {

// Those of one type ("GPU" or "CPU"), or all if it is empty. The server's own GPUs come first, in
// the inventory's order. With a `task`, their names start with it. Call it from an action.
std::vector<v1::Device> DescribeDevices(Core& core, std::string_view type,
                                        std::optional<int32_t> task);

}  // namespace gpuyard::server
