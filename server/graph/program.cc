#include "server/graph/program.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

absl::Status CheckFeed(const Feed& feed, const TensorType& given) {
  const bool shape_fits =
      !feed.shape.has_value() ||
      std::ranges::equal(*feed.shape, given.shape, [](int64_t declared, int64_t size) {
        return declared == kUnknownSize || declared == size;
      });
  if (shape_fits && feed.dtype == given.dtype) return absl::OkStatus();
  return InvalidArgument(
      feed.dtype == given.dtype ? "SHAPE_MISMATCH" : "DTYPE_MISMATCH",
      absl::StrCat("it takes ", DTypeName(feed.dtype), feed.shape ? ShapeText(*feed.shape) : "",
                   ", but was given ", TypeText(given)));
}

class ProgramBuilder {
 public:
  ProgramBuilder(Program& program, std::span<const std::optional<TensorType>> feeds)
      : program_(program), graph_(*program.graph), feeds_(feeds) {}

  // Unneeded nodes come last, so that they can be checked like the others and then cut off.
  absl::Status Build() {
    program_.tasks.reserve(graph_.nodes.size());
    program_.task_of_node.assign(graph_.nodes.size(), kNone);
    size_t needed_tasks = 0;
    for (const bool needed : {true, false}) {
      needed_tasks = program_.tasks.size();
      for (const int32_t node : graph_.order) {
        if (graph_.nodes[node].needed == needed) RETURN_IF_ERROR(graph_.Blame(node, AddNode(node)));
      }
    }
    program_.tasks.resize(needed_tasks);
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      if (!graph_.nodes[node].needed) program_.task_of_node[node] = kNone;
    }
    for (const Output& output : graph_.outputs) {
      program_.outputs.push_back(program_.task_of_node[output.node]);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status AddNode(int32_t index) {
    const Node& node = graph_.nodes[index];
    if (node.constant != kNone) {
      Add({.node = index, .type = graph_.constants[node.constant].type()});
      return absl::OkStatus();
    }
    if (node.feed != kNone) return AddFeed(index);
    const auto lacks_task = [&](int32_t input) { return program_.task_of_node[input] == kNone; };
    if (std::ranges::any_of(node.inputs, lacks_task)) return absl::OkStatus();
    std::vector<int32_t> inputs;
    for (const int32_t input : node.inputs) {
      if (inputs.size() == ElementwiseKernel::kMaxInputs) {
        RETURN_IF_ERROR(AddOperation(index, std::move(inputs)));
        inputs = {program_.task_of_node[index]};
      }
      inputs.push_back(program_.task_of_node[input]);
    }
    return AddOperation(index, std::move(inputs));
  }

  absl::Status AddFeed(int32_t index) {
    const Node& node = graph_.nodes[index];
    if (const std::optional<TensorType>& given = feeds_[node.feed]) {
      RETURN_IF_ERROR(CheckFeed(graph_.feeds[node.feed], *given));
      Add({.node = index, .type = *given});
    } else if (node.needed) {
      return InvalidArgument("MISSING_INPUT",
                             "no tensor was given for it; pass an input of that name");
    }
    return absl::OkStatus();
  }

  absl::Status AddOperation(int32_t node, std::vector<int32_t> inputs) {
    operands_.clear();
    int64_t input_bytes = 0;
    for (const int32_t input : inputs) {
      operands_.push_back(&program_.tasks[input].type);
      input_bytes += program_.tasks[input].bytes;
    }
    ASSIGN_OR_RETURN(Operation operation, graph_.nodes[node].specialize(operands_));
    Task task{.kind = Task::Kind::kView,
              .node = node,
              .inputs = std::move(inputs),
              .type = std::move(operation.type)};
    if (operation.kernel.has_value()) {
      task.kind = Task::Kind::kKernel;
      task.kernel = *std::move(operation.kernel);
      task.flops = operation.flops;
      task.traffic_bytes =
          static_cast<double>(operation.read_bytes.value_or(input_bytes) + ByteSize(task.type));
      // Unseeded nodes share the job's nonce, so each needs a key of its own.
      auto* random = std::get_if<RandomUniformKernel>(&task.kernel);
      if (random != nullptr && random->add_nonce) random->seed = node;
    }
    Add(std::move(task));
    return absl::OkStatus();
  }

  void Add(Task task) {
    task.bytes = ByteSize(task.type);
    program_.task_of_node[task.node] = static_cast<int32_t>(program_.tasks.size());
    program_.tasks.push_back(std::move(task));
  }

  Program& program_;
  const Graph& graph_;
  std::span<const std::optional<TensorType>> feeds_;
  std::vector<const TensorType*> operands_;
};

}  // namespace

absl::StatusOr<Program> Specialize(std::shared_ptr<const Graph> graph,
                                   std::span<const std::optional<TensorType>> feeds) {
  Program program{.graph = std::move(graph)};
  RETURN_IF_ERROR(ProgramBuilder(program, feeds).Build());
  return program;
}

}  // namespace gpuyard::server
