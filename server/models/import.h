// Turns an ONNX model into nodes of our own ops, so that it can run op by op.
#pragma once

#include "proto/onnx_file.h"
#include "server/graph/definition.h"

namespace gpuyard::server {

// A tensor of a model.
struct Weight {
  std::string node;
  TensorType type;
  std::string_view bytes;  // In the model's files, with no alignment, or in `decoded`.
  Tensor decoded;
};

// An input that is also an initializer, and so need not be fed.
struct DefaultedInput {
  std::string name;
  std::string node;  // The Constant with its default. Empty if nothing reads it.
};

struct ImportedModel {
  // They read the model's input i as "#i". No name starts so, or has a colon.
  std::vector<NodeDefinition> nodes;
  std::vector<std::string> outputs;
  // The larger tensors. Each has a Constant that takes its value from the job's inputs.
  std::vector<Weight> weights;
  // The ops and dtypes that stand in the way. If there are any, all of the above is empty.
  std::vector<std::string> obstacles;
  // In the file's order. A Model node's attribute "fed" has the places of those that it is given,
  // after its other inputs.
  std::vector<DefaultedInput> defaulted;
};

// Among `files`, the model's own is at "". These fail for a model that is damaged.
absl::StatusOr<ImportedModel> ImportModel(const onnx_file::Model& model,
                                          const OnnxDataFiles& files);

// UNIMPLEMENTED for a dtype that gpuyard lacks.
absl::StatusOr<Weight> ImportTensor(const onnx_file::Tensor& tensor, const OnnxDataFiles& files);
absl::StatusOr<Tensor> CopyOf(const Weight& weight);

}  // namespace gpuyard::server
