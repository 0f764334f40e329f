// What --json prints of leases. Scripts depend on these shapes: add fields, but never change one.
#pragma once

#include <string>
#include <vector>

#include "gpuyard/lease.h"

namespace gpuyard::cli {

// `key` is left out if it is empty.
std::string LeaseJson(const LeaseInfo& lease, const std::string& key = "");
std::string LeasesJson(const std::vector<LeaseInfo>& leases);

}  // namespace gpuyard::cli
