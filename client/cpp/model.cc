#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/cpp/access.h"
#include "client/cpp/graph_state.h"
#include "client/cpp/model_state.h"
#include "client/cpp/op_call.h"
#include "client/cpp/terminal_text.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/unique_fd.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"
#include "proto/onnx_file.h"

namespace gpuyard {
namespace {

using internal::ModelState;

struct MappedFile {
  std::shared_ptr<void> mapping;
  std::string_view bytes;
};

absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (!file.valid() || fstat(file.get(), &facts) != 0) {
    const absl::Status cause = absl::ErrnoToStatus(errno, "cannot open it");
    return MakeError(cause.code(), "BAD_FILE", cause.message());
  }
  if (!S_ISREG(facts.st_mode)) return InvalidArgument("BAD_FILE", "it is not a regular file");
  const auto size = static_cast<size_t>(facts.st_size);
  if (size == 0) return MappedFile();
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot read it");
  return MappedFile{{data, [size](void* it) { munmap(it, size); }},
                    {static_cast<const char*>(data), size}};
}

void AddFile(ModelState& model, const std::string& name, const std::filesystem::path& path,
             std::string_view bytes) {
  v1::ModelFile& file = *model.upload.add_files();
  file.set_name(name);
  file.set_size_bytes(std::ssize(bytes));
  file.set_sha256(Sha256(bytes));
  model.paths.push_back(path);
}

// A link may lead only into the model's folder, or into that of the file that the model links to.
absl::Status AddDataFile(ModelState& model, const std::string& location) {
  namespace fs = std::filesystem;
  const fs::path own = model.paths[0];
  std::error_code ignored;
  const fs::path path = fs::weakly_canonical(own.parent_path() / location, ignored);
  const auto is_inside = [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, path).in1 == folder.end();
  };
  if (!is_inside(fs::weakly_canonical(own.parent_path(), ignored)) &&
      !is_inside(fs::weakly_canonical(own, ignored).parent_path())) {
    return InvalidModel("it leads out of the model's folder; copy it there");
  }
  ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  AddFile(model, location, path, file.bytes);
  return absl::OkStatus();
}

std::vector<ModelPort> ToPorts(const std::vector<OnnxPort>& ports) {
  std::vector<ModelPort> converted;
  converted.reserve(ports.size());
  for (const OnnxPort& port : ports) converted.push_back({port.name, port.dtype, port.shape});
  return converted;
}

absl::Status ReadModelFiles(const std::filesystem::path& path, ModelState& model) {
  ASSIGN_OR_RETURN(const MappedFile own, MapFile(path));
  ASSIGN_OR_RETURN(onnx_file::Model parsed, ParseOnnx(own.bytes));
  std::error_code ignored;
  AddFile(model, "", std::filesystem::absolute(path, ignored), own.bytes);
  ASSIGN_OR_RETURN(const std::set<std::string> locations, ExternalLocations(parsed));
  for (const std::string& location : locations) {
    RETURN_IF_ERROR(WithContext(AddDataFile(model, location),
                                absl::StrCat("its external data file ", Quote(location)),
                                {{"file", location}}));
  }
  std::string listing;
  for (const v1::ModelFile& file : model.upload.files()) {
    absl::StrAppend(&listing, file.sha256(), " ", file.name(), "\n");
  }
  model.id = Sha256(listing);
  model.upload.set_name(Abbreviate(internal::Printable(path.filename().string()), 255));
  model.inputs = ToPorts(OnnxInputs(parsed));
  model.outputs = ToPorts(OnnxOutputs(parsed));
  // Without the initializers, the inputs that have a default are listed too.
  parsed.mutable_graph()->clear_initializers();
  for (ModelPort& port : ToPorts(OnnxInputs(parsed))) {
    if (std::ranges::count(model.inputs, port.name, &ModelPort::name) > 0) continue;
    model.defaulted.push_back(std::move(port));
  }
  return absl::OkStatus();
}

// The declared shape may be stale. The server refuses a job that uses a type that it lacks.
internal::OutputType TypeOfPort(const ModelPort& port) {
  if (port.dtype == "string") return {DType::kUInt8, std::nullopt, /*holds_strings=*/true};
  return {ParseDType(port.dtype).value_or(DType::kFloat32)};
}

absl::Status InferModelCall(internal::NodeState& node,
                            const std::shared_ptr<const ModelState>& model,
                            const std::vector<ModelPort>& ports) {
  if (node.inputs.size() != ports.size()) {
    return InvalidArgument("INVALID_GRAPH",
                           absl::StrCat("the model takes ", ports.size(), " inputs, but was given ",
                                        node.inputs.size()));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ModelPort& port = ports[i];
    if (DTypeName(node.inputs[i]->dtype) == port.dtype) continue;
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat("its input ", Quote(port.name), " takes ", port.dtype,
                                        ", not ", DTypeName(node.inputs[i]->dtype)));
  }
  node.model = model;
  node.dtype = TypeOfPort(model->outputs[0]).dtype;
  node.shape = std::nullopt;
  node.holds_strings = TypeOfPort(model->outputs[0]).holds_strings;
  for (const ModelPort& port : std::span(model->outputs).subspan(1)) {
    node.later_outputs.push_back(TypeOfPort(port));
  }
  return absl::OkStatus();
}

// `fed` has the places of the last of `ports` among the inputs that have a default.
Node CallOf(const std::shared_ptr<const ModelState>& model, const std::vector<ModelPort>& ports,
            const Integers& fed, const std::vector<Node>& inputs, std::string name,
            std::source_location where) {
  constexpr std::array kRuns = {"auto", "whole", "split"};
  internal::OpCall call{
      "Model",
      internal::Takes::kAny,
      {},
      std::move(name),
      where,
      {{"model", model->id}, {"run", std::string(kRuns[static_cast<size_t>(model->run)])}}};
  for (const Node& input : inputs)
    call.arguments.emplace_back("an input", input, internal::Takes::kAny);
  if (!fed.empty()) call.attributes.insert(call.attributes.end(), {"fed", fed});
  return internal::MakeNode(
      call, [&](internal::NodeState& node) { return InferModelCall(node, model, ports); });
}

}  // namespace

absl::StatusOr<Model> Model::FromFile(const std::filesystem::path& path, ModelRun run) {
  auto state = std::make_shared<ModelState>();
  state->run = run;
  RETURN_IF_ERROR(WithContext(ReadModelFiles(path, *state), path.string()));
  return Model(std::move(state));
}

const std::string& Model::id() const { return state_->id; }
const std::vector<ModelPort>& Model::inputs() const { return state_->inputs; }
const std::vector<ModelPort>& Model::outputs() const { return state_->outputs; }

Node Model::operator()(const std::vector<Node>& inputs, std::string name,
                       std::source_location where) const {
  return CallOf(state_, state_->inputs, {}, inputs, std::move(name), where);
}

Graph Model::AsGraph(const std::vector<std::string>& fed) const {
  std::vector<ModelPort> ports = inputs();
  Integers places;
  for (int64_t i = 0; i < std::ssize(state_->defaulted); ++i) {
    if (std::ranges::count(fed, state_->defaulted[i].name) == 0) continue;
    ports.push_back(state_->defaulted[i]);
    places.push_back(i);
  }
  std::vector<Node> nodes;
  nodes.reserve(ports.size());
  for (const ModelPort& port : ports) {
    nodes.push_back(Input(port.name, TypeOfPort(port).dtype, port.shape));
  }
  const Node call = CallOf(state_, ports, places, nodes, "model", std::source_location::current());
  std::vector<Graph::Output> named;
  named.reserve(outputs().size());
  for (size_t i = 0; i < outputs().size(); ++i)
    named.emplace_back(outputs()[i].name, call.output(i));
  // Errors point at the file, since no line of the caller's made these nodes.
  auto graph = std::make_shared<internal::GraphState>(*internal::Access::State(Graph(named)));
  graph->locations.clear();
  graph->file = state_->upload.name();
  if (!graph->status.ok()) {
    std::string_view problem = graph->status.message();
    problem.remove_prefix(ErrorField(graph->status, "location").size());
    graph->status = InvalidModel(absl::StrCat(graph->file, problem));
  }
  return internal::Access::Wrap<Graph>(std::move(graph));
}

}  // namespace gpuyard
