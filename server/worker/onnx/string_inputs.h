// Gives ONNX Runtime the strings that came as uint8, with a last axis for their padded bytes.
#pragma once

#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <new>
#include <set>
#include <string>

#include "gpuyard/shape.h"

namespace gpuyard::server {

inline std::set<std::string> StringInputsOf(const Ort::Session& session) {
  std::set<std::string> found;
  const std::vector<std::string> names = session.GetInputNames();
  for (size_t i = 0; i < names.size(); ++i) {
    const Ort::TypeInfo type = session.GetInputTypeInfo(i);
    if (type.GetONNXType() == ONNX_TYPE_TENSOR &&
        type.GetTensorTypeAndShapeInfo().GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      found.insert(names[i]);
    }
  }
  return found;
}

// The server has checked that the last axis is not empty. Like ONNX Runtime, it throws on failure.
inline Ort::Value StringTensor(const Shape& shape, std::string_view padded, int64_t most_bytes) {
  const auto width = static_cast<size_t>(shape.back());
  const size_t count = padded.size() / width;
  // They are outside the arena, which is what keeps other tensors within the budget.
  if (count * sizeof(std::string) + padded.size() > static_cast<size_t>(most_bytes)) {
    throw std::bad_alloc();
  }
  Ort::Value tensor =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size() - 1,
                               ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  for (size_t i = 0; i < count; ++i) {
    const std::string_view text = padded.substr(i * width, width);
    const size_t length = text.find_last_not_of('\0') + 1;
    text.copy(tensor.GetResizedStringTensorElementBuffer(i, length), length);
  }
  return tensor;
}

}  // namespace gpuyard::server
