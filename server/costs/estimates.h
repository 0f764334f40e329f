// What a device is taken to do before anything has been measured.
#pragma once

#include "server/placement/cost_terms.h"
#include "server/pool/inventory.h"

namespace gpuyard::server {

Calibration EstimateRates(const DeviceInfo& device, std::string_view vector_instructions);

// How many times its nominal time a kind of work usually takes on such a device.
double EstimateFactor(const DeviceInfo& device, const FactorKey& key);

}  // namespace gpuyard::server
