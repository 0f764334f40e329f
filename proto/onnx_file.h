// Reads what the server, its workers and the C++ client need to know of an ONNX file.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gpuyard/onnx/v1/onnx_file.pb.h"
#include "gpuyard/shape.h"

namespace gpuyard {

namespace onnx_file = onnx::v1;

// The contents of a model's external data files, by their locations.
using OnnxDataFiles = std::map<std::string, std::string_view>;

struct OnnxPort {
  std::string name;
  std::string dtype;  // Ours, "string", or words such as "non-tensor" for one that we lack.
  std::optional<Shape> shape;
  std::vector<std::string> symbols;  // The name of each size that has one.
};

absl::Status InvalidModel(std::string_view problem);

// The result points into `bytes`.
absl::StatusOr<onnx_file::Model> ParseOnnx(std::string_view bytes);

// These three visit those in subgraphs and functions too.
void ForEachOnnxGraph(onnx_file::Model& model, absl::FunctionRef<void(onnx_file::Graph&)> visit);
void ForEachOnnxNode(onnx_file::Model& model, absl::FunctionRef<void(onnx_file::Node&)> visit);
void ForEachOnnxTensor(onnx_file::Model& model, absl::FunctionRef<void(onnx_file::Tensor&)> visit);
inline bool IsExternal(const onnx_file::Tensor& tensor) { return tensor.storage() == 1; }

// Refuses a location that is not inside the model's folder.
absl::StatusOr<std::set<std::string>> ExternalLocations(onnx_file::Model& model);
absl::StatusOr<std::string_view> ExternalBytes(const onnx_file::Tensor& tensor,
                                               const OnnxDataFiles& files);

// Classifiers end with this op, which turns each row of probabilities into a map from the classes.
bool IsZipMap(const onnx_file::Node& node);
// Whether it is the type of a ZipMap's output: a sequence of maps from labels to floats.
bool IsZipMapType(const onnx_file::Type& type);

// Without those that have a default value.
std::vector<OnnxPort> OnnxInputs(const onnx_file::Model& model);
// All of them. A ZipMap's output is given as a float32 tensor of shape [rows, classes].
std::vector<OnnxPort> OnnxOutputs(const onnx_file::Model& model);

}  // namespace gpuyard
