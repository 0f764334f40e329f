// The functions that a model's nodes may call: its own, and those by which ONNX defines some ops.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "proto/onnx_file.h"

namespace gpuyard::server {

inline bool IsDefaultDomain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

class ModelFunctions {
 public:
  explicit ModelFunctions(const onnx_file::Model& model);

  // These give null if there is none. A result lives as long as this and the model do.
  const onnx_file::Function* Own(const onnx_file::Node& node) const;
  // ONNX's library is given only the op's name and the opset, so a hostile file cannot upset it.
  const onnx_file::Function* Standard(const std::string& op, int64_t opset);

 private:
  // By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>,
           const onnx_file::Function*>
      own_;
  std::map<std::pair<std::string, int64_t>, onnx_file::Function> standard_;
};

}  // namespace gpuyard::server
