// libFuzzer's targets. GPUYARD_FUZZ_TARGET picks one, and `make fuzz` runs them all.

#include <absl/log/globals.h>
#include <absl/strings/str_cat.h>
#include <sys/mman.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "common/device_hint.h"
#include "common/npy.h"
#include "common/unique_fd.h"
#include "common/users_file.h"
#include "server/api/http/infer_body.h"
#include "server/api/http/json_reader.h"
#include "server/api/http/json_tensors.h"
#include "server/api/infer_messages.h"
#include "server/graph/program.h"
#include "server/models/import.h"
#include "server/models/work/estimate.h"
#include "server/pool/visibility.h"
#include "server/service/from_proto.h"
#include "server/serving/configured_body.h"
#include "server/serving/inference/tensors.h"

namespace gpuyard::server {
namespace {

void Require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule);
  std::abort();
}

void FuzzNpy(std::string_view bytes) {
  const UniqueFd file(memfd_create("npy", MFD_CLOEXEC));
  Require(write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes),
          "the file is written");
  const std::string path = absl::StrCat("/proc/self/fd/", file.get());
  const absl::StatusOr<TensorType> type = ReadNpyType(path);
  const absl::StatusOr<Tensor> tensor = ReadNpy(path);
  if (!tensor.ok()) return;
  Require(type.ok() && *type == tensor->type(), "both readers agree");
  Require(tensor->bytes().size() <= bytes.size(), "the elements came from the file");
}

void FuzzDeviceNames(std::string_view text) {
  const absl::StatusOr<DeviceHint> hint = ParseDeviceHint(text);
  const absl::StatusOr<DeviceHint> on_node = ParseDeviceHint(HintForTask(std::string(text), 1));
  if (!hint.ok()) return;
  Require(hint->index.value_or(0) >= 0, "no index is negative");
  Require(on_node.ok() && on_node->type == hint->type && on_node->index == hint->index &&
              on_node->uuid_prefix == hint->uuid_prefix,
          "a cluster's node reads the same device");
}

void FuzzVisibility(std::string_view list) {
  const std::vector<std::string> uuids = {"GPU-a05e00d4-103c", "GPU-a15e71d4-113c",
                                          "GPU-a15e71d4-123c"};
  const std::vector<size_t> chosen = SelectGpus(list, uuids).chosen;
  const std::set<size_t> distinct(chosen.begin(), chosen.end());
  Require(distinct.size() == chosen.size(), "no GPU is chosen twice");
  Require(distinct.empty() || *distinct.rbegin() < uuids.size(), "each chosen GPU exists");
}

void FuzzUsers(std::string_view text) {
  for (const UserEntry& entry : ParseUsersFile(text).entries) {
    const std::vector<UserEntry> again = ParseUsersFile(entry.Line()).entries;
    Require(again.size() == 1 && again[0].Line() == entry.Line(), "an entry is read as written");
  }
}

// As far as a graph goes before it meets any device.
void CheckAndSpecialize(GraphDefinition definition, bool fast) {
  const auto graph = CheckGraph(std::move(definition), "");
  if (!graph.ok() || !(*graph)->model_calls.empty()) return;
  ProgramOptions options{.fast = fast};
  for (const Feed& feed : (*graph)->feeds) {
    Shape shape = feed.shape.value_or(Shape{2, 3});
    std::ranges::replace(shape, kUnknownSize, 2);
    options.feeds.push_back({TensorType{feed.dtype, shape}});
    if (!ValidateType(*options.feeds.back().type).ok()) return;
  }
  const absl::StatusOr<Program> program = Specialize(*graph, options);
  if (!program.ok()) return;
  for (size_t task = 0; task < program->tasks.size(); ++task) {
    Require(program->tasks[task].bytes >= 0, "no size overflows");
    for (const int32_t input : program->tasks[task].inputs) {
      Require(input >= 0 && std::cmp_less(input, task), "a task follows its inputs");
    }
  }
}

void FuzzGraph(std::string_view bytes) {
  v1::Graph message;
  if (!message.ParseFromString(bytes)) return;
  absl::StatusOr<GraphDefinition> definition = ReadGraph(message);
  if (definition.ok()) CheckAndSpecialize(*std::move(definition), bytes.size() % 2 == 0);
}

void FuzzModel(std::string_view bytes) {
  absl::StatusOr<onnx_file::Model> model = ParseOnnx(bytes);
  if (!model.ok() || !ExternalLocations(*model).ok()) return;
  const std::string data(64, '\1');
  const std::vector<work::Value> inputs(3, {.shape = {2, 3, 4}});
  const work::Outline outline = work::OutlineOf(*model, {{"", bytes}, {"data", data}});
  Require(work::EstimateCall(outline, inputs).operations >= 0, "a model's work is a number");
  absl::StatusOr<ImportedModel> imported = ImportModel(*model, {{"", bytes}, {"data", data}});
  if (!imported.ok() || !imported->obstacles.empty()) return;
  for (const Weight& weight : imported->weights) CopyOf(weight).IgnoreError();
  GraphDefinition definition{std::move(imported->nodes)};
  // As in a job, where this keeps a sequence from being an output.
  for (const std::string& output : imported->outputs) {
    definition.outputs.push_back(absl::StrCat("#output", definition.outputs.size()));
    definition.nodes.push_back({definition.outputs.back(), "Identity", {output}});
  }
  int place = 0;
  for (const OnnxPort& port : OnnxInputs(*model)) {
    AttributeMap attributes = {{"dtype", {port.dtype}}};
    if (port.shape.has_value()) {
      Attribute::List sizes;
      for (const int64_t size : *port.shape) sizes.push_back({static_cast<double>(size)});
      attributes["shape"] = {std::move(sizes)};
    }
    definition.nodes.push_back(
        {.name = absl::StrCat("#", place++), .op = "Input", .attributes = std::move(attributes)});
  }
  CheckAndSpecialize(std::move(definition), false);
}

// Ours differs from the library only by design: in depth, in NaN and Infinity, in numbers too large
// for a double, and in not taking a zero byte for the end.
void FuzzJson(std::string_view text) {
  JsonReader json(text);
  json.Skip();
  const absl::Status status = json.Finish();
  if (ErrorReason(status) == "LIMIT_EXCEEDED" || text.size() > 300 ||
      text.find_first_of(std::string_view("NIeE\0", 5)) != std::string_view::npos) {
    return;
  }
  Require(status.ok() == nlohmann::json::accept(text), "we and the library agree on what is JSON");
}

// Each input that a job could take must survive being written as JSON and read again.
void CheckInferInputs(InferRequest& request) {
  for (const InferTensor& input : request.inputs) {
    const absl::StatusOr<JobTensor> tensor = ToJobTensor(input, *request.decoded);
    if (!tensor.ok()) continue;
    Require(std::ssize(tensor->bytes) == ByteSize(tensor->type), "a tensor's bytes fit its type");
    if (input.datatype.is_string()) {
      Require(UnpadStrings(tensor->bytes, tensor->type.shape.back()) == input.bytes,
              "padding loses nothing");
    }
    std::string text;
    WriteJsonElements(input, text);
    JsonReader json(text);
    std::string again;
    const int64_t count = ReadJsonElements(json, input.datatype, again);
    Require(json.Finish().ok() && count == ElementCount(input.shape), "we read our own JSON");
    Require(again == input.bytes || text.find("NaN") != std::string::npos, "JSON loses nothing");
  }
}

// The first line is the value of the header that measures the JSON.
void FuzzInferBody(std::string_view bytes) {
  const size_t end = bytes.find('\n');
  if (end == std::string_view::npos) return;
  absl::StatusOr<InferBody> body = ReadInferBody(bytes.substr(end + 1), bytes.substr(0, end));
  if (body.ok()) CheckInferInputs(body->request);
}

void FuzzInferMessage(std::string_view bytes) {
  inference::ModelInferRequest message;
  if (!message.ParseFromString(bytes)) return;
  absl::StatusOr<InferRequest> request = ReadInferRequest(message);
  if (request.ok()) CheckInferInputs(*request);
}

void FuzzTritonConfig(std::string_view text) {
  const absl::StatusOr<TritonConfig> config = ParseTritonConfig(text);
  if (!config.ok()) return;
  Require(config->latest_versions > 0 && config->max_batch_size >= 0, "no count is negative");
  Require(config->model_file.find('/') == std::string::npos, "the model is in its own folder");
  const std::vector<OnnxPort> outputs = {{"y", "float32", Shape{kUnknownSize, 4}}, {"z", "string"}};
  ServedModel version{.name = "m"};
  if (!Configure(*config, {{"x", "float32", Shape{kUnknownSize, 4}}}, outputs, version).ok())
    return;
  Require(version.body->feeds.size() == version.inputs.size() &&
              version.body->outputs.size() == version.outputs.size(),
          "the ports are those of the graph");
}

auto* ChosenTarget() {
  const std::map<std::string, void (*)(std::string_view)> targets = {
      {"npy", FuzzNpy},
      {"device_names", FuzzDeviceNames},
      {"visibility", FuzzVisibility},
      {"users", FuzzUsers},
      {"triton_config", FuzzTritonConfig},
      {"graph", FuzzGraph},
      {"json", FuzzJson},
      {"infer_body", FuzzInferBody},
      {"infer_message", FuzzInferMessage},
      {"model", FuzzModel}};
  const char* name = std::getenv("GPUYARD_FUZZ_TARGET");
  Require(name != nullptr && targets.contains(name), "GPUYARD_FUZZ_TARGET names a target");
  return targets.at(name);
}

}  // namespace
}  // namespace gpuyard::server

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Protobuf logs each bad string.
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static auto* const target = gpuyard::server::ChosenTarget();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
