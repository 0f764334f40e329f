// Builds graphs, from the ops in ops.h. Nothing here talks to a server.
//
//   Node x = Input("x", DType::kFloat32, Shape{kUnknownSize, 3});
//   DeviceScope on("/gpu:1");
//   Graph graph = {{"y", MatMul(x, Constant(weights)) * 2}};
//
// A mistake makes a node whose status() names the line that made it. The status passes to the
// nodes and graphs built on that node, and Pool returns it, so one check at the end is enough.
// Nodes and graphs never change: copies are cheap, and any thread may use them.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpuyard/tensor.h"

namespace gpuyard {

namespace internal {
struct Access;
struct GraphState;
struct NodeState;
struct Scope;
}  // namespace internal

// A tensor that an op will make.
class Node {
 public:
  const absl::Status& status() const;
  DType dtype() const;  // kUInt8 for a model's strings, which only Result::strings can hold.
  // Empty if even the rank is unknown until the job runs.
  const std::optional<Shape>& shape() const;
  // Another output of the same op, such as the indices of a MaxPool. The first is 0.
  Node output(size_t index, std::source_location where = std::source_location::current()) const;

 private:
  friend internal::Access;
  explicit Node(std::shared_ptr<const internal::NodeState> state) : state_(std::move(state)) {}
  std::shared_ptr<const internal::NodeState> state_;
};

// While it lives, the nodes that this thread makes get a device hint, such as "/gpu:1", "gpu" or
// "cpu". The innermost scope wins, and "" gives the choice back to the scheduler.
class DeviceScope {
 public:
  [[nodiscard]] explicit DeviceScope(std::string_view hint);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  std::shared_ptr<const internal::Scope> outer_;
};

// While it lives, the nodes that this thread makes run wherever `node` does, whatever
// DeviceScope is outside it.
class ColocateWith {
 public:
  [[nodiscard]] explicit ColocateWith(const Node& node);
  ColocateWith(const ColocateWith&) = delete;
  ColocateWith& operator=(const ColocateWith&) = delete;
  ~ColocateWith();

 private:
  std::shared_ptr<const internal::Scope> outer_;
};

// Named outputs, and all the nodes that they need.
class Graph {
 public:
  using Output = std::pair<std::string, Node>;

  Graph(std::initializer_list<Output> outputs);
  explicit Graph(const std::vector<Output>& outputs);

  // Read the format of docs/ops.md. Errors, the server's too, name the file and the line.
  static absl::StatusOr<Graph> FromFile(const std::filesystem::path& path);
  static absl::StatusOr<Graph> FromJson(std::string_view text);

  const absl::Status& status() const;
  const std::vector<std::string>& output_names() const;

 private:
  friend internal::Access;
  explicit Graph(std::shared_ptr<const internal::GraphState> state) : state_(std::move(state)) {}
  std::shared_ptr<const internal::GraphState> state_;
};

}  // namespace gpuyard
