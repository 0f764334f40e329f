// What --json prints. Scripts depend on these shapes: add fields, but never change one.
#pragma once

#include <absl/status/status.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "gpuyard/job.h"
#include "gpuyard/v1/jobs.pb.h"

namespace gpuyard::cli {

// Each is one line of ASCII. `files` says where outputs were saved, and `names` orders them.
std::string ResultJson(const Result& result, const v1::Report& report,
                       const std::map<std::string, std::string>& files);
std::string PlanJson(const Plan& plan, const v1::Report& report,
                     const std::vector<std::string>& names);
std::string TensorsJson(const std::vector<ResidentTensor>& tensors,
                        const std::set<std::string>& emulated_devices);
std::string FreedJson(const std::vector<std::string>& ids);
std::string ErrorJson(const absl::Status& error);

}  // namespace gpuyard::cli
