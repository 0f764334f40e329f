#include "server/worker/onnx/session.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/worker/onnx/conforming.h"
#include "server/worker/onnx/rewriting.h"
#include "server/worker/onnx/string_inputs.h"
#include "server/worker/onnx/strings.h"

namespace gpuyard::server {
namespace {

constexpr const char* kCudaProvider = "CUDAExecutionProvider";
// By default an arena grows in powers of two, and so can use as little as half of its budget.
constexpr int kGrowAsRequested = 1;
constexpr size_t kMaxErrorBytes = 1500;

// The CUDA provider leaves these to the CPU on purpose, where they only compute sizes.
constexpr auto kShapeOps = std::to_array<std::string_view>(
    {"Add",        "Cast",     "Ceil",    "Concat", "ConstantOfShape",
     "Div",        "Equal",    "Expand",  "Floor",  "Gather",
     "Greater",    "Identity", "Less",    "Max",    "Min",
     "Mod",        "Mul",      "Neg",     "Not",    "Range",
     "ReduceProd", "Reshape",  "Shape",   "Size",   "Slice",
     "Split",      "Sqrt",     "Squeeze", "Sub",    "Transpose",
     "Unsqueeze",  "Where"});

// How the CUDA provider begins the errors of the device and its libraries.
constexpr auto kDeviceErrors = std::to_array<std::string_view>(
    {"CUDA failure", "CUDA error", "CUBLAS failure", "CUDNN failure", "CUDNN_FE failure",
     "CURAND failure", "CUFFT failure"});

size_t FindDeviceError(std::string_view text) {
  size_t first = std::string_view::npos;
  for (const std::string_view words : kDeviceErrors) first = std::min(first, text.find(words));
  return first;
}

// Without the path and the signature that come before a CUDA error, or the facts after it. Of a
// node that failed on purpose, only the cause.
std::string_view Gist(std::string_view text) {
  if (const size_t mark = text.find(kRefusalMark); mark != std::string_view::npos) {
    text.remove_prefix(mark + kRefusalMark.size());
    return text.substr(0, text.rfind("' Status Message"));
  }
  const size_t start = FindDeviceError(text);
  return start == std::string_view::npos ? text
                                         : text.substr(start, text.find(" ;", start) - start);
}

// ONNX Runtime gives nearly all its errors one code, so only their words tell them apart.
absl::Status ToStatus(const std::exception& error, bool on_card) {
  const std::string_view text = error.what();
  const auto mentions = [&](std::string_view words) { return absl::StrContains(text, words); };
  const std::string message = Abbreviate(Gist(text), kMaxErrorBytes);
  if (mentions("Available memory of") || mentions("bad_alloc")) {
    return absl::ResourceExhaustedError(message);
  }
  if (mentions("Failed to allocate memory") || mentions("out of memory") ||
      mentions("_ALLOC_FAILED")) {
    return absl::UnavailableError(message);
  }
  const bool of_device = on_card && FindDeviceError(text) != std::string_view::npos;
  return of_device ? absl::AbortedError(message) : absl::InvalidArgumentError(message);
}

void AddCudaProvider(Ort::SessionOptions& options, const LoadModel& settings) {
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", "0"},
               {"use_tf32", settings.allow_tf32 ? "1" : "0"},
               {"gpu_mem_limit", absl::StrCat(settings.most_bytes)},
               {"arena_extend_strategy", "kSameAsRequested"},
               // The default tries every algorithm, with as much workspace as any may want.
               {"cudnn_conv_algo_search", "HEURISTIC"},
               {"cudnn_conv_use_max_workspace", "0"}});
  options.AppendExecutionProvider_CUDA_V2(*cuda);
}

// The number of classes of each output that a ZipMap makes, or kUnknownSize.
using ClassCounts = std::map<std::string, int64_t>;

ClassCounts ZipMapOutputs(const onnx_file::Model& model) {
  ClassCounts counts;
  const std::vector<OnnxPort> ports = OnnxOutputs(model);
  for (int i = 0; i < std::ssize(ports); ++i) {
    if (!IsZipMapType(model.graph().outputs(i).type())) continue;
    counts[ports[i].name] = ports[i].shape.value_or(Shape{kUnknownSize}).back();
  }
  return counts;
}

// Does what the bypassed ZipMap would have done: it takes a vector as one row, and checks the rest.
absl::Status ShapeAsRows(int64_t classes, Shape& shape) {
  if (shape.size() == 1) shape.insert(shape.begin(), 1);
  if (shape.size() == 2 && (classes == kUnknownSize || shape[1] == classes)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("its ZipMap was given shape ", ShapeText(shape),
                                                 ", which is not one column for each class"));
}

class RuntimeSession final : public OnnxSession {
 public:
  RuntimeSession(const LoadModel& settings, std::string_view model, const OnnxDataFiles& files,
                 ClassCounts classes, Conformed conformed)
      : on_card_(settings.on_card), most_bytes_(settings.most_bytes), classes_(std::move(classes)) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(settings.threads);
    // Otherwise its threads go on spinning after a call, on cores that the server and other
    // workers need.
    options.AddConfigEntry("session.force_spinning_stop", "1");
    if (conformed.pads_before_pool) {
      options.AddConfigEntry("optimization.disable_specified_optimizers", "Pad_Fusion");
    }
    if (on_card_) {
      options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
      AddCudaProvider(options, settings);
      card_ = Ort::MemoryInfo("Cuda", OrtArenaAllocator, 0, OrtMemTypeDefault);
    } else {
      environment_.CreateAndRegisterAllocator(
          host_, Ort::ArenaCfg(settings.most_bytes, kGrowAsRequested, -1, -1));
      options.AddConfigEntry("session.use_env_allocators", "1");
    }
    std::vector<std::string> names;
    std::vector<char*> contents;
    std::vector<size_t> sizes;
    for (const auto& [name, content] : files) {
      names.push_back(name);
      contents.push_back(const_cast<char*>(content.data()));
      sizes.push_back(content.size());
    }
    if (!files.empty()) options.AddExternalInitializersFromFilesInMemory(names, contents, sizes);
    session_ = Ort::Session(environment_, model.data(), model.size(), options);
    string_inputs_ = StringInputsOf(session_);
  }

  std::vector<std::string> CpuOps() const override {
    if (!on_card_) return {};
    std::set<std::string> ops;
    for (const Ort::ConstEpAssignedSubgraph& part : session_.GetEpGraphAssignmentInfo()) {
      if (part.GetEpName() == kCudaProvider) continue;
      for (const Ort::ConstEpAssignedNode& node : part.GetNodes()) {
        std::string op = node.GetOperatorType();
        if (std::ranges::count(kShapeOps, op) == 0) ops.insert(std::move(op));
      }
    }
    return {ops.begin(), ops.end()};
  }

  absl::StatusOr<std::vector<Output>> Run(const CallModel& call,
                                          std::span<const std::string_view> inputs) override try {
    DropOutputs();
    std::vector<const char*> names;
    std::vector<Ort::Value> values;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& [dtype, shape] = call.inputs[i].type;
      names.push_back(call.inputs[i].name.c_str());
      if (string_inputs_.contains(call.inputs[i].name)) {
        values.push_back(StringTensor(shape, inputs[i], most_bytes_));
        continue;
      }
      values.push_back(Ort::Value::CreateTensor(
          MemoryOf(call.inputs[i].place), const_cast<char*>(inputs[i].data()), inputs[i].size(),
          shape.data(), shape.size(), static_cast<ONNXTensorElementDataType>(OnnxNumberOf(dtype))));
    }
    for (const CallModel::Output& output : call.outputs) names.push_back(output.name.c_str());
    const auto is_on_card = [](const CallModel::Output& it) { return it.place.handle.has_value(); };
    outputs_ = std::ranges::any_of(call.outputs, is_on_card)
                   ? RunBound(call, values)
                   : session_.Run(run_options_, names.data(), values.data(), values.size(),
                                  names.data() + values.size(), call.outputs.size());
    std::vector<Output> outputs;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      absl::StatusOr<Output> output = ReadOutput(call.outputs[i].name, outputs_[i]);
      if (!output.ok()) {
        return WithContext(output.status(), absl::StrCat("output ", Quote(call.outputs[i].name)));
      }
      outputs.push_back(*std::move(output));
    }
    return outputs;
  } catch (const std::exception& error) {
    return ToStatus(error, on_card_);
  }

  void DropOutputs() override {
    outputs_.clear();
    padded_.clear();
  }

 private:
  const OrtMemoryInfo* MemoryOf(const SlabPlace& place) const {
    return place.handle.has_value() ? card_ : host_;
  }

  // A plain run returns every output on the host.
  std::vector<Ort::Value> RunBound(const CallModel& call, std::span<const Ort::Value> inputs) {
    Ort::IoBinding binding(session_);
    for (size_t i = 0; i < inputs.size(); ++i)
      binding.BindInput(call.inputs[i].name.c_str(), inputs[i]);
    for (const auto& [name, place] : call.outputs)
      binding.BindOutput(name.c_str(), MemoryOf(place));
    binding.SynchronizeInputs();
    session_.Run(run_options_, binding);
    binding.SynchronizeOutputs();
    return binding.GetOutputValues();
  }

  absl::StatusOr<Output> ReadOutput(const std::string& name, const Ort::Value& value) {
    if (!value.IsTensor()) return absl::InvalidArgumentError("it is not a tensor");
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      return ReadStrings(value, info.GetShape());
    }
    const std::optional<DType> dtype = DTypeOfOnnxNumber(info.GetElementType());
    if (!dtype.has_value()) return absl::InvalidArgumentError("it has an unknown dtype");
    TensorType type{*dtype, info.GetShape()};
    if (const auto classes = classes_.find(name); classes != classes_.end()) {
      RETURN_IF_ERROR(ShapeAsRows(classes->second, type.shape));
    }
    RETURN_IF_ERROR(ValidateType(type));
    const auto size = static_cast<size_t>(ByteSize(type));
    return Output{std::move(type), {static_cast<const char*>(value.GetTensorRawData()), size}};
  }

  absl::StatusOr<Output> ReadStrings(const Ort::Value& value, Shape shape) {
    std::string joined(value.GetStringTensorDataLength(), '\0');
    std::vector<size_t> starts(ElementCount(shape));
    if (!starts.empty()) {
      value.GetStringTensorContent(joined.data(), joined.size(), starts.data(), starts.size());
    }
    ASSIGN_OR_RETURN(PaddedStrings padded, PadStrings(joined, starts, most_bytes_));
    shape.push_back(padded.width);
    TensorType type{DType::kUInt8, std::move(shape)};
    RETURN_IF_ERROR(ValidateType(type));
    return Output{std::move(type), padded_.emplace_back(std::move(padded.bytes))};
  }

  const bool on_card_;
  const int64_t most_bytes_;
  const ClassCounts classes_;
  // Errors reach the job that caused them, and need not fill the server's log too.
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL, "gpuyard"};
  Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::MemoryInfo card_{nullptr};
  Ort::Session session_{nullptr};
  std::set<std::string> string_inputs_;
  Ort::RunOptions run_options_;
  std::vector<Ort::Value> outputs_;
  std::deque<std::string> padded_;  // The bytes of those outputs that are strings.
};

}  // namespace

std::string OnnxSession::CudaObstacle() try {
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "gpuyard");
  if (std::ranges::count(Ort::GetAvailableProviders(), kCudaProvider) == 0) {
    return "this build of ONNX Runtime has no CUDA provider";
  }
  Ort::SessionOptions options;
  AddCudaProvider(options, {.most_bytes = 1});
  return "";
} catch (const std::exception& error) {
  return absl::StrCat("ONNX Runtime's CUDA provider did not load: ",
                      ToStatus(error, /*on_card=*/true).message());
}

absl::StatusOr<std::unique_ptr<OnnxSession>> OnnxSession::Load(const LoadModel& settings,
                                                               std::string_view model,
                                                               const OnnxDataFiles& files) try {
  ClassCounts classes;
  Conformed conformed;
  std::string rewritten;
  {
    // The parsed model goes before ONNX Runtime makes a copy of its own.
    ASSIGN_OR_RETURN(onnx_file::Model parsed, ParseOnnx(model));
    classes = ZipMapOutputs(parsed);
    ASSIGN_OR_RETURN(const bool changed, RewriteForRuntime(parsed, files));
    ASSIGN_OR_RETURN(conformed, ConformToSpecification(parsed, settings.on_card));
    if (changed || conformed.changed) model = rewritten = parsed.SerializeAsString();
  }
  return std::make_unique<RuntimeSession>(settings, model, files, std::move(classes), conformed);
} catch (const std::exception& error) {
  return ToStatus(error, settings.on_card);
}

}  // namespace gpuyard::server
