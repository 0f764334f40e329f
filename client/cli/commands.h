// The commands of `gpuyard`. Each prints its results to standard output.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/pool.h"

namespace gpuyard::cli {

// The flags that every command takes.
struct CommonFlags {
  std::string address;
  bool json = false;
  bool local = false;
  LocalOptions server;
  std::optional<Seconds> timeout;
};

struct DevicesFlags {
  std::string type;
  bool watch = false;
};

struct JobFlags {
  std::string file;
  std::map<std::string, std::string> inputs;  // From a node's name to a .npy file.
  std::string device;
  bool soft = false;
  std::string precision = "strict";
  bool unfused = false;
  // For `run` only.
  std::optional<int64_t> repeat;
  std::map<std::string, std::string> carry;  // From an output to an input.
  std::optional<std::string> until;
  std::string output_dir;
  bool log_placement = false;
};

absl::Status ShowDevices(const CommonFlags& common, const DevicesFlags& flags);
absl::Status RunGraph(const CommonFlags& common, const JobFlags& flags);
absl::Status PlanGraph(const CommonFlags& common, const JobFlags& flags);
absl::Status ListTensors(const CommonFlags& common);
absl::Status FreeTensors(const CommonFlags& common, const std::vector<std::string>& names_or_ids);

}  // namespace gpuyard::cli
