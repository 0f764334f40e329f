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

// By the names of Input nodes. A TensorType is enough to plan, unless the input's value decides a
// shape. A call reads its tensors in place, and is done with them when it returns. Until then, do
// not write to them from another thread or from a callback.
using Inputs = std::map<std::string, std::variant<Tensor, ResidentTensor, TensorType>>;

// How far a job has come. Updates may be skipped, and a quick job has none.
struct Progress {
  std::string state;    // "waiting", "uploading", "running" or "downloading".
  std::string detail;   // What a waiting job waits for.
  double fraction = 0;  // Of this state's work, from 0 to 1.
  // While a job that repeats is running: how many iterations have ended, and the last one's
  // outputs of rank 0.
  int64_t iterations = 0;
  std::map<std::string, Tensor> scalars = {};
  int32_t queue_position = 0;  // From 1, while it waits.
};

// Asks for an output to stay on the server instead of being returned.
struct Keep {
  std::string output;
  // With a name and a lifetime (both or neither), the tensor outlives its handles.
  std::string name = {};
  std::optional<Seconds> lifetime = {};
};

// kFast allows TF32 and reordered chains of products. Report::shortcuts says if it did either.
enum class Precision : uint8_t { kStrict, kFast };

struct RunOptions {
  // The device hint for nodes that have none.
  std::string default_device = {};
  // Move a node whose pin cannot be met, with a warning, instead of failing.
  bool soft_placement = false;
  Precision precision = Precision::kStrict;
  // Run each node by itself, which is slower and helps to find a fault.
  bool unfused = false;
  // From -10 to 10. Higher goes first, but a job that is kept waiting rises.
  int32_t priority = 0;
  // List each node and copy in the report, and draw each node, however large the graph is.
  bool detail = false;
  bool trace = false;  // Fill in Result::trace.
  bool dot = false;    // Fill in Plan::dot.
  // Run the graph up to this many times on the server. The outputs are the last iteration's.
  std::optional<int64_t> repeat = {};
  // From an output to the input that takes its value in the next iteration.
  std::map<std::string, std::string> carry = {};
  // An output of one element. The first iteration that makes it true, or not zero, is the last.
  std::optional<std::string> until = {};
  std::vector<Keep> keep = {};
  // As in CallOptions. Either stops the job on the server too.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
  // Called on the thread that runs the job.
  std::function<void(const Progress&)> on_progress = {};
  // For Pool::Submit only. While the server remembers a job with this id, it makes no second one,
  // and refuses the id for another graph or other inputs.
  std::string request_id = {};
};

// As in RunOptions, but the job goes on if the call ends.
struct ResultOptions {
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
  std::function<void(const Progress&)> on_progress = {};
  // Only look at the result. It then does not count as fetched, and so does not start to expire.
  bool preview = false;
};

// Where one node ran, and why.
struct Placement {
  std::string node;
  std::string op;
  std::string device;  // Such as "/device:GPU:1". Empty if `rule` is "unused" or "folded".
  std::string reason;  // A sentence for people.
  std::string rule;    // The same for programs, such as "pinned".
  bool emulated = false;
  // If the node had no kernel of its own, the node whose kernel did its work.
  std::string part_of = {};
  // If the node was split, the device of each part. `device` is the first.
  std::vector<std::string> split_over = {};
  // For a Model node: "whole" or "split".
  std::string model_run = {};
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

// One device's part in a job.
struct DeviceSummary {
  std::string device;
  bool emulated = false;
  int64_t nodes = 0;  // Those that run there, whole or in part.
  // The time of its kernels. A plan has measured none.
  double predicted_seconds = 0;
  double measured_seconds = 0;
  // Copied to and from its memory, in one iteration.
  int64_t bytes_in = 0;
  int64_t bytes_out = 0;
};

// The scheduler's account of a job.
struct Report {
  std::vector<Placement> placement;
  std::vector<std::string> warnings;
  std::vector<Copy> copies;
  std::vector<MemoryUse> memory;
  double predicted_seconds = 0;        // Counts the work queued ahead of the job.
  std::vector<std::string> shortcuts;  // A sentence for each liberty that Precision::kFast took.
  std::vector<DeviceSummary> devices;
  // True if `placement` and `copies` were left out for the graph's size. See RunOptions::detail.
  bool summarized = false;
};

// A model's output of strings, such as class labels.
struct StringTensor {
  Shape shape;
  std::vector<std::string> values;  // UTF-8, in row-major order.
};

struct Plan : Report {
  std::map<std::string, TensorType> outputs;
  std::map<std::string, Shape> strings;  // The outputs that hold strings.
  std::string dot;                       // The graph in Graphviz's language, coloured by device.
};

struct Result : Report {
  std::map<std::string, Tensor> outputs;        // Those that were not kept.
  std::map<std::string, StringTensor> strings;  // The outputs that hold strings.
  std::map<std::string, ResidentTensor> kept;   // By output name too.
  std::vector<std::string> output_names;        // Of `outputs` and `strings`, in the graph's order.
  std::string job_id;
  int task = 0;             // The node of the cluster that ran it.
  double wait_seconds = 0;  // On the server, until the job's memory was reserved.
  double run_seconds = 0;   // From then until its last stage ended, including any upload.
  int64_t iterations = 0;   // How many times the graph ran.
  std::string trace;        // A timeline in JSON, which Perfetto opens.
};

}  // namespace gpuyard
