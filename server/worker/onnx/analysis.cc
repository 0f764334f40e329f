#include "server/worker/onnx/analysis.h"

#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

namespace gpuyard::server {
namespace {

// A model that the library cannot handle stays as it is, and ONNX Runtime reports what is wrong.
template <typename Change>
onnx_file::Model ChangedByLibrary(const onnx_file::Model& model, const Change& change) try {
  ::onnx::ModelProto theirs;
  if (!theirs.ParseFromString(model.SerializeAsString())) return model;
  change(theirs);
  onnx_file::Model ours;
  if (!ours.ParseFromString(theirs.SerializeAsString())) return model;
  return ours;
} catch (const std::exception&) {
  return model;
}

}  // namespace

onnx_file::Model WithFunctionsInlined(const onnx_file::Model& model) {
  return ChangedByLibrary(model, [](::onnx::ModelProto& theirs) {
    ::onnx::inliner::InlineLocalFunctions(theirs, /*convert_version=*/true);
  });
}

onnx_file::Model WithInferredTypes(const onnx_file::Model& model) {
  return ChangedByLibrary(
      model, [](::onnx::ModelProto& theirs) { ::onnx::shape_inference::InferShapes(theirs); });
}

}  // namespace gpuyard::server
