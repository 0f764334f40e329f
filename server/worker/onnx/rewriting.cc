#include "server/worker/onnx/rewriting.h"

#include <algorithm>
#include <set>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Smaller tensors may decide shapes, which ONNX Runtime reads only from the model's own file.
constexpr size_t kLeastExternalBytes = size_t{64} << 10;

// ONNX Runtime takes files from memory only for the main graph's weights, and would look for all
// other external data on disk. So this moves those into the model.
absl::StatusOr<bool> LeaveOnlyWeightsExternal(onnx_file::Model& model, const OnnxDataFiles& files) {
  std::set<const onnx_file::Tensor*> weights;
  for (const onnx_file::Tensor& tensor : model.graph().initializers()) weights.insert(&tensor);
  absl::Status status;
  bool changed = false;
  ForEachOnnxTensor(model, [&](onnx_file::Tensor& tensor) {
    if (!IsExternal(tensor)) return;
    const absl::StatusOr<std::string_view> data = ExternalBytes(tensor, files);
    status.Update(data.status());
    if (!data.ok() || (weights.contains(&tensor) && data->size() >= kLeastExternalBytes)) return;
    tensor.set_raw(*data);
    tensor.clear_external();
    tensor.clear_storage();
    changed = true;
  });
  RETURN_IF_ERROR(status);
  return changed;
}

void DeclareMapsAsTensors(google::protobuf::RepeatedPtrField<onnx_file::Port>& ports) {
  for (onnx_file::Port& port : ports) {
    if (!IsZipMapType(port.type())) continue;
    port.clear_type();
    port.mutable_type()->mutable_tensor()->set_dtype(OnnxNumberOf(DType::kFloat32));
  }
}

// A ZipMap's input is the tensor that we return, with its columns in the order of the labels. The
// maps would lose that order, and take longer to build than most classifiers take to run. No op
// but Identity reads them, so every ZipMap can go.
bool BypassZipMaps(onnx_file::Model& model) {
  bool changed = false;
  ForEachOnnxNode(model, [&](onnx_file::Node& node) {
    if (!IsZipMap(node)) return;
    node.set_op("Identity");
    node.clear_domain();
    node.clear_attributes();
    changed = true;
  });
  if (!changed) return false;
  ForEachOnnxGraph(model, [](onnx_file::Graph& graph) {
    DeclareMapsAsTensors(*graph.mutable_outputs());
    DeclareMapsAsTensors(*graph.mutable_values());
  });
  for (onnx_file::Function& function : *model.mutable_functions()) {
    DeclareMapsAsTensors(*function.mutable_values());
    // A function must import the domain of each op that it uses, and Identity's may be new to it.
    if (std::ranges::count(function.opsets(), "", &onnx_file::Opset::domain) > 0) continue;
    const auto opset = std::ranges::find(model.opsets(), "", &onnx_file::Opset::domain);
    if (opset != model.opsets().end()) *function.add_opsets() = *opset;
  }
  return true;
}

}  // namespace

absl::StatusOr<bool> RewriteForRuntime(onnx_file::Model& model, const OnnxDataFiles& files) {
  ASSIGN_OR_RETURN(bool changed, LeaveOnlyWeightsExternal(model, files));
  changed |= BypassZipMaps(model);
  return changed;
}

}  // namespace gpuyard::server
