// ONNX models. Nothing here talks to a server: a job uploads its models if the server lacks them.
//
//   absl::StatusOr<Model> net = Model::FromFile("net.onnx");
//   if (!net.ok()) return net.status();
//   pool.Run(net->AsGraph(), {{"x", batch}}, {.default_device = "/gpu:1"});
//
//   Node classes = ArgMax((*net)({Input("x", DType::kFloat32) / 255}), {.axis = 1});
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include "gpuyard/graph.h"

namespace gpuyard {

namespace internal {
struct ModelState;
}

enum class ModelRun : uint8_t {
  kAuto,
  kWhole,  // In ONNX Runtime, on one device.
  kSplit,  // Op by op on gpuyard's kernels, which the scheduler may spread over devices.
};

struct ModelPort {
  std::string name;
  std::string dtype;           // Such as "float32", or "string".
  std::optional<Shape> shape;  // May hold kUnknownSize. Empty if the rank is open too.
};

// Copies are cheap, and any thread may use them. Leave its files as they are while it is in use.
class Model {
 public:
  // Its external data files must be in its folder.
  static absl::StatusOr<Model> FromFile(const std::filesystem::path& path,
                                        ModelRun run = ModelRun::kAuto);

  // A digest of its files.
  const std::string& id() const;
  const std::vector<ModelPort>& inputs() const;
  const std::vector<ModelPort>& outputs() const;

  // Gives its first output, whose `output(i)` gives the others.
  Node operator()(const std::vector<Node>& inputs, std::string name = "",
                  std::source_location where = std::source_location::current()) const;
  // The model by itself, with all its outputs, under its own names for them and for its inputs.
  // An input that has a default becomes one of the graph's if `fed` names it.
  Graph AsGraph(const std::vector<std::string>& fed = {}) const;

 private:
  friend internal::Access;
  explicit Model(std::shared_ptr<const internal::ModelState> state) : state_(std::move(state)) {}
  std::shared_ptr<const internal::ModelState> state_;
};

// A model that a server holds.
struct ModelInfo {
  std::string id;
  std::string name;
  std::string owner;
  int64_t size_bytes = 0;
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  std::vector<std::string> unsupported_ops;  // What keeps it from running op by op.
  std::vector<std::string> replicas;         // The devices on which it is ready to run.
  bool keep_loaded = false;
  std::chrono::system_clock::time_point last_use_time;
  bool batched = false;  // Whether its waiting calls run as one batch.
  std::string batching_reason;
};

}  // namespace gpuyard
