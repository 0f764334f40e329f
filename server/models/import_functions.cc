#include "server/models/import_functions.h"

#include <onnx/defs/schema.h>

namespace gpuyard::server {

ModelFunctions::ModelFunctions(const onnx_file::Model& model) {
  for (const onnx_file::Function& function : model.functions()) {
    own_[{function.domain(), function.name(), function.overload()}] = &function;
  }
}

const onnx_file::Function* ModelFunctions::Own(const onnx_file::Node& node) const {
  const auto found = own_.find({node.domain(), node.op(), node.overload()});
  return found == own_.end() ? nullptr : found->second;
}

const onnx_file::Function* ModelFunctions::Standard(const std::string& op, int64_t opset) {
  if (const auto known = standard_.find({op, opset}); known != standard_.end())
    return &known->second;
  const auto version = static_cast<int>(opset);
  const ::onnx::OpSchema* schema = ::onnx::OpSchemaRegistry::Schema(op, version);
  const ::onnx::FunctionProto* body =
      schema != nullptr && schema->HasFunction() ? schema->GetFunction(version) : nullptr;
  if (body == nullptr) return nullptr;
  ::onnx::FunctionProto with_defaults = *body;
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_name())
      *with_defaults.add_attribute_proto() = attribute.default_value;
  }
  // Our messages have the same field numbers as ONNX's.
  onnx_file::Function function;
  if (!function.ParseFromString(with_defaults.SerializeAsString())) return nullptr;
  return &(standard_[{op, opset}] = std::move(function));
}

}  // namespace gpuyard::server
