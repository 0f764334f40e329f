#include "server/models/output_types.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

// A model's output that has none of our dtypes.
struct ForeignOutput {
  int32_t call = kNone;  // A node.
  const OnnxPort* port = nullptr;

  bool is_string() const { return port->dtype == "string"; }
};

// `use` says what the job would have done with it, in case it holds strings.
absl::Status RefuseOutput(const Graph& graph, const ForeignOutput& output, std::string_view use) {
  const OnnxPort& port = *output.port;
  const std::string problem =
      output.is_string()
          ? absl::StrCat(" holds strings, which a job can only return, so ", use)
          : absl::StrCat(" has a type that gpuyard cannot return (", port.dtype,
                         "); call the model in a graph and pick its other outputs, or export it "
                         "with a tensor of one of gpuyard's dtypes there");
  return graph.Blame(
      output.call,
      InvalidArgument("DTYPE_MISMATCH", absl::StrCat("output ", Quote(port.name), problem),
                      {{"output", port.name}}));
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> FindStringOutputs(const Graph& graph,
                                                       const InliningOptions& options) {
  std::map<Port, ForeignOutput> foreign;
  for (size_t call = 0; call < options.calls.size(); ++call) {
    // A model that runs op by op computes only in our dtypes, whatever it declares.
    if (!options.calls[call].run.whole) continue;
    const int32_t node = graph.model_calls[call];
    const std::vector<OnnxPort>& ports = options.calls[call].content->outputs;
    for (int32_t i = 0; i < std::ssize(ports); ++i) {
      if (!ParseDType(ports[i].dtype).ok()) foreign[{node, i}] = {node, &ports[i]};
    }
  }
  for (const int32_t index : graph.order) {
    const Node& node = graph.nodes[index];
    for (const Port input : node.inputs) {
      const auto read = foreign.find(input);
      if (!node.needed || read == foreign.end()) continue;
      if (node.op->name != "Identity") {
        return RefuseOutput(graph, read->second,
                            absl::StrCat(graph.Describe(index), " cannot read it"));
      }
      foreign[{index}] = read->second;
    }
  }
  std::vector<int32_t> strings;
  for (int32_t i = 0; i < std::ssize(graph.outputs); ++i) {
    const auto found = foreign.find(graph.outputs[i].port);
    if (found == foreign.end()) continue;
    if (!found->second.is_string() || std::ranges::count(options.kept_outputs, i) > 0) {
      return RefuseOutput(graph, found->second, "it cannot be kept on the server");
    }
    strings.push_back(i);
  }
  return strings;
}

}  // namespace gpuyard::server
