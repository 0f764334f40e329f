#include "server/worker/onnx/session.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::server {
namespace {

constexpr const char* kCudaProvider = "CUDAExecutionProvider";
constexpr size_t kMaxErrorBytes = 1500;
// Smaller tensors may decide shapes, which ONNX Runtime reads only from the model's own file.
constexpr size_t kLeastExternalBytes = size_t{64} << 10;

// The CUDA provider leaves these to the CPU on purpose, where they only compute sizes.
constexpr auto kShapeOps = std::to_array<std::string_view>(
    {"Add",        "Cast",     "Ceil",    "Concat", "ConstantOfShape",
     "Div",        "Equal",    "Expand",  "Floor",  "Gather",
     "Greater",    "Identity", "Less",    "Max",    "Min",
     "Mod",        "Mul",      "Neg",     "Not",    "Range",
     "ReduceProd", "Reshape",  "Shape",   "Size",   "Slice",
     "Split",      "Sqrt",     "Squeeze", "Sub",    "Transpose",
     "Unsqueeze",  "Where"});

// Without the path and the signature that come before a CUDA error, or the facts after it.
std::string_view Gist(std::string_view text) {
  const size_t start = text.find("CUDA failure");
  return start == std::string_view::npos ? text
                                         : text.substr(start, text.find(" ;", start) - start);
}

// ONNX Runtime gives nearly all its errors one code, so only their words tell them apart.
absl::Status ToStatus(const std::exception& error) {
  const std::string_view text = error.what();
  const auto mentions = [&](std::string_view words) { return absl::StrContains(text, words); };
  const std::string message = Abbreviate(Gist(text), kMaxErrorBytes);
  if (std::ranges::any_of(std::array{"Available memory of", "Failed to allocate memory",
                                     "bad_alloc", "out of memory"},
                          mentions)) {
    return absl::ResourceExhaustedError(message);
  }
  return mentions("CUDA failure") ? absl::AbortedError(message)
                                  : absl::InvalidArgumentError(message);
}

void AddCudaProvider(Ort::SessionOptions& options, int64_t most_bytes) {
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", "0"},
               {"use_tf32", "0"},
               {"gpu_mem_limit", absl::StrCat(most_bytes)},
               // The default tries every algorithm, with as much workspace as any may want.
               {"cudnn_conv_algo_search", "HEURISTIC"},
               {"cudnn_conv_use_max_workspace", "0"}});
  options.AppendExecutionProvider_CUDA_V2(*cuda);
}

// ONNX Runtime takes files from memory only for the main graph's weights, and would look for all
// other external data on disk. So this moves those into the model.
absl::StatusOr<std::string> WithOnlyWeightsExternal(std::string_view bytes,
                                                    const OnnxDataFiles& files) {
  ASSIGN_OR_RETURN(onnx_file::Model model, ParseOnnx(bytes));
  std::set<const onnx_file::Tensor*> weights;
  for (const onnx_file::Tensor& tensor : model.graph().initializers()) weights.insert(&tensor);
  absl::Status status;
  ForEachOnnxTensor(model, [&](onnx_file::Tensor& tensor) {
    if (!IsExternal(tensor)) return;
    const absl::StatusOr<std::string_view> data = ExternalBytes(tensor, files);
    status.Update(data.status());
    if (!data.ok() || (weights.contains(&tensor) && data->size() >= kLeastExternalBytes)) return;
    tensor.set_raw(*data);
    tensor.clear_external();
    tensor.clear_storage();
  });
  RETURN_IF_ERROR(status);
  return model.SerializeAsString();
}

class RuntimeSession final : public OnnxSession {
 public:
  RuntimeSession(const LoadModel& settings, std::string_view model, const OnnxDataFiles& files)
      : on_card_(settings.on_card) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(settings.threads);
    // Otherwise its threads go on spinning after a call, on cores that the server and other
    // workers need.
    options.AddConfigEntry("session.force_spinning_stop", "1");
    if (on_card_) {
      options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
      AddCudaProvider(options, settings.most_bytes);
    } else {
      environment_.CreateAndRegisterAllocator(host_,
                                              Ort::ArenaCfg(settings.most_bytes, -1, -1, -1));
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
      values.push_back(Ort::Value::CreateTensor(
          host_, const_cast<char*>(inputs[i].data()), inputs[i].size(), shape.data(), shape.size(),
          static_cast<ONNXTensorElementDataType>(OnnxNumberOf(dtype))));
    }
    for (const std::string& name : call.outputs) names.push_back(name.c_str());
    outputs_ = session_.Run(run_options_, names.data(), values.data(), values.size(),
                            names.data() + values.size(), call.outputs.size());
    std::vector<Output> outputs;
    for (const Ort::Value& value : outputs_) {
      const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
      const std::optional<DType> dtype = DTypeOfOnnxNumber(info.GetElementType());
      if (!dtype.has_value()) return absl::InvalidArgumentError("an output has an unknown dtype");
      const TensorType type{*dtype, info.GetShape()};
      RETURN_IF_ERROR(ValidateType(type));
      outputs.push_back({type,
                         {static_cast<const char*>(value.GetTensorRawData()),
                          static_cast<size_t>(ByteSize(type))}});
    }
    return outputs;
  } catch (const std::exception& error) {
    return ToStatus(error);
  }

  void DropOutputs() override { outputs_.clear(); }

 private:
  const bool on_card_;
  // Errors reach the job that caused them, and need not fill the server's log too.
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL, "gpuyard"};
  Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::Session session_{nullptr};
  Ort::RunOptions run_options_;
  std::vector<Ort::Value> outputs_;
};

}  // namespace

std::string OnnxSession::CudaObstacle() try {
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "gpuyard");
  if (std::ranges::count(Ort::GetAvailableProviders(), kCudaProvider) == 0) {
    return "this build of ONNX Runtime has no CUDA provider";
  }
  Ort::SessionOptions options;
  AddCudaProvider(options, 1);
  return "";
} catch (const std::exception& error) {
  return absl::StrCat("ONNX Runtime's CUDA provider did not load: ", ToStatus(error).message());
}

absl::StatusOr<std::unique_ptr<OnnxSession>> OnnxSession::Load(const LoadModel& settings,
                                                               std::string_view model,
                                                               const OnnxDataFiles& files) try {
  if (files.empty()) return std::make_unique<RuntimeSession>(settings, model, files);
  ASSIGN_OR_RETURN(const std::string rewritten, WithOnlyWeightsExternal(model, files));
  return std::make_unique<RuntimeSession>(settings, rewritten, files);
} catch (const std::exception& error) {
  return ToStatus(error);
}

}  // namespace gpuyard::server
