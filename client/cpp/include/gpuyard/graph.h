// Builds graphs. Nothing here talks to a server.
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
#include <variant>
#include <vector>

#include "gpuyard/tensor.h"

namespace gpuyard {

namespace internal {
struct Access;
struct GraphState;
struct NodeState;
struct Scope;
}  // namespace internal

// One op, and the tensor that it will make.
class Node {
 public:
  const absl::Status& status() const;
  DType dtype() const;
  // Empty if even the rank is unknown until the job runs.
  const std::optional<Shape>& shape() const;

 private:
  friend internal::Access;
  explicit Node(std::shared_ptr<const internal::NodeState> state) : state_(std::move(state)) {}
  std::shared_ptr<const internal::NodeState> state_;
};

// A node or a number, which takes the dtype of the other operand. It exists to note the caller's
// line, which an operator cannot do for itself.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Node node, std::source_location where = std::source_location::current())
      : value(std::move(node)), where(where) {}
  Operand(double number, std::source_location where = std::source_location::current())
      : value(number), where(where) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<Node, double> value;
  std::source_location where;
};

struct RandomUniformOptions {
  DType dtype = DType::kFloat32;
  double low = 0;
  double high = 1;
  // With a seed, every job and every device gives the same values.
  std::optional<int64_t> seed = {};
};

// One entry for each axis that is cut. Negative bounds count from the end, and all are clamped.
struct SliceOptions {
  std::vector<int64_t> starts;
  std::vector<int64_t> ends;
  std::optional<std::vector<int64_t>> axes = {};  // By default the leading ones.
  std::optional<std::vector<int64_t>> steps = {};
};

// The ops of docs/ops.md. `name` is what placement logs and errors call the node; by default that
// is the name of the output that it holds, or one made from the op's.

// Fed by name in each job. Without a shape it takes any; a size may be kUnknownSize.
Node Input(std::string name, DType dtype, std::optional<Shape> shape = {},
           std::source_location where = std::source_location::current());
// Copies `value`.
Node Constant(const Tensor& value, std::string name = "",
              std::source_location where = std::source_location::current());
Node RandomUniform(Shape shape, const RandomUniformOptions& options = {}, std::string name = "",
                   std::source_location where = std::source_location::current());
Node Identity(const Node& x, std::string name = "",
              std::source_location where = std::source_location::current());
Node MatMul(const Node& a, const Node& b, std::string name = "",
            std::source_location where = std::source_location::current());
Node Add(const Operand& a, const Operand& b, std::string name = "");
Node Sub(const Operand& a, const Operand& b, std::string name = "");
Node Mul(const Operand& a, const Operand& b, std::string name = "");
Node Div(const Operand& a, const Operand& b, std::string name = "");
Node Neg(const Operand& x, std::string name = "");
Node Sum(const std::vector<Node>& terms, std::string name = "",
         std::source_location where = std::source_location::current());
// TensorFlow's name for Sum.
Node AddN(const std::vector<Node>& terms, std::string name = "",
          std::source_location where = std::source_location::current());

// A size of -1 is inferred, and 0 copies the input's.
Node Reshape(const Node& x, Shape shape, std::string name = "",
             std::source_location where = std::source_location::current());
// Without axes, it drops every size of 1.
Node Squeeze(const Node& x, std::optional<std::vector<int64_t>> axes = {}, std::string name = "",
             std::source_location where = std::source_location::current());
Node Unsqueeze(const Node& x, std::vector<int64_t> axes, std::string name = "",
               std::source_location where = std::source_location::current());
Node Slice(const Node& x, const SliceOptions& options, std::string name = "",
           std::source_location where = std::source_location::current());

// All work element by element.
inline Node operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline Node operator-(const Operand& a, const Operand& b) { return Sub(a, b); }
inline Node operator*(const Operand& a, const Operand& b) { return Mul(a, b); }
inline Node operator/(const Operand& a, const Operand& b) { return Div(a, b); }
inline Node operator-(const Operand& x) { return Neg(x); }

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
