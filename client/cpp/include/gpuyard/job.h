// What goes into a job, and what comes back.
//
//   absl::StatusOr<Result> result = pool.Run(graph, {{"x", x}}, {.timeout = 10s});
//   if (result.ok()) std::cout << result->outputs.at("y") << "\n" << result->placement;
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "gpuyard/call_options.h"
#include "gpuyard/resident_tensor.h"
#include "gpuyard/tensor.h"

namespace gpuyard {

// By the names of Input nodes. A TensorType is enough to plan, but not to run. Do not write to a
// Tensor until the call that it was passed to returns.
using Inputs = std::map<std::string, std::variant<Tensor, ResidentTensor, TensorType>>;

// How far a job has come. Updates may be skipped, and a quick job has none.
struct Progress {
  std::string state;    // "waiting", "uploading", "running" or "downloading".
  std::string detail;   // What a waiting job waits for.
  double fraction = 0;  // Of this state's work, from 0 to 1.
};

// Asks for an output to stay on the server instead of being returned.
struct Keep {
  std::string output;
  // With a name and a lifetime (both or neither), the tensor outlives its handles.
  std::string name = {};
  std::optional<Seconds> lifetime = {};
};

struct RunOptions {
  // The device hint for nodes that have none.
  std::string default_device = {};
  // Move a node whose pin cannot be met, with a warning, instead of failing.
  bool soft_placement = false;
  std::vector<Keep> keep = {};
  // As in CallOptions. Either stops the job on the server too.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
  // Called on the thread that runs the job.
  std::function<void(const Progress&)> on_progress = {};
};

// Where one node ran, and why.
struct Placement {
  std::string node;
  std::string op;
  std::string device;  // Such as "/device:GPU:1". Empty for a node that no output needs.
  std::string reason;  // A sentence for people.
  std::string rule;    // The same for programs, such as "pinned".
  bool emulated = false;
};

// A tensor's move between two memories, each a GPU's name or "host".
struct Copy {
  std::string node;
  std::string source;
  std::string destination;
  int64_t size_bytes = 0;
};

// What a job reserves on one GPU, or on "host".
struct MemoryUse {
  std::string device;
  int64_t peak_bytes = 0;
};

// The scheduler's account of a job.
struct Report {
  std::vector<Placement> placement;
  std::vector<std::string> warnings;
  std::vector<Copy> copies;
  std::vector<MemoryUse> memory;
  double predicted_seconds = 0;  // Counts the work queued ahead of the job.
};

struct Plan : Report {
  std::map<std::string, TensorType> outputs;
};

struct Result : Report {
  std::map<std::string, Tensor> outputs;       // Those that were not kept.
  std::map<std::string, ResidentTensor> kept;  // By output name too.
  std::string job_id;
  double wait_seconds = 0;  // On the server, until the job's memory was reserved.
  double run_seconds = 0;   // From then until its last stage ended, including any upload.
};

}  // namespace gpuyard
