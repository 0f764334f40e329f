// The bodies of an inference request and its reply: JSON, and then any tensors that are binary.
#pragma once

#include "server/serving/inference/request.h"

namespace gpuyard::server {

// Gives the length of the JSON, in a body that has more than JSON.
inline constexpr char kJsonLengthHeader[] = "Inference-Header-Content-Length";

// Which outputs a request wants as binary data.
struct BinaryOutputs {
  bool by_default = false;
  std::map<std::string, bool> by_name;
};

struct InferBody {
  InferRequest request;  // It points into the body, and has yet to name its model.
  BinaryOutputs binary;
};

// `json_length` is the header's value, or empty.
absl::StatusOr<InferBody> ReadInferBody(std::string_view body, std::string_view json_length);

struct ReplyBody {
  std::string bytes;
  std::optional<size_t> json_length;  // If any output is binary.
};

ReplyBody WriteReplyBody(const InferReply& reply, const BinaryOutputs& binary);

}  // namespace gpuyard::server
