// Prints things for people, as the CLI does. The layout may change between releases.
//
//   std::cout << result.outputs.at("y") << "\n" << result.placement;
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "gpuyard/device.h"
#include "gpuyard/job.h"
#include "gpuyard/status.h"
#include "gpuyard/tensor.h"

namespace gpuyard {

// Nested lists, with the middle of a large tensor left out. No newline follows.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);
// The same, with each string in quotes and its control characters escaped.
std::ostream& operator<<(std::ostream& out, const StringTensor& strings);

// Tables, each of which ends in a newline.
std::ostream& operator<<(std::ostream& out, const DeviceList& list);
std::ostream& operator<<(std::ostream& out, const std::vector<ServerInfo>& servers);
std::ostream& operator<<(std::ostream& out, const std::vector<JobInfo>& jobs);
std::ostream& operator<<(std::ostream& out, const std::vector<UserUsage>& usage);
std::ostream& operator<<(std::ostream& out, const std::vector<Finding>& findings);
std::ostream& operator<<(std::ostream& out, const std::vector<Placement>& placement);

struct LogOptions {
  // List each node and copy, even if there are over 200 nodes.
  bool detail = false;
};

// Tables of the nodes, copies, devices and memory, and then the predicted and measured time.
std::string PlacementLog(const Plan& plan, const LogOptions& options = {});
std::string PlacementLog(const Result& result, const LogOptions& options = {});

}  // namespace gpuyard
