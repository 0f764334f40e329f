// An inference request and its reply, as either protocol holds them.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "gpuyard/errors.h"
#include "gpuyard/shape.h"

namespace gpuyard::server {

// The limit for one request, and for each input once it is decoded. It is also gRPC's.
inline constexpr size_t kMaxInferBytes = size_t{256} << 20;
// The limit for a request's inputs, for its outputs, and for all its parameters.
inline constexpr size_t kMaxInferEntries = 4096;

using InferParameter = std::variant<bool, int64_t, double, std::string>;
using InferParameters = std::map<std::string, InferParameter, std::less<>>;

// The type of a tensor's elements: one of our dtypes, or strings if it has none.
struct Datatype {
  std::optional<DType> dtype;

  bool is_string() const { return !dtype.has_value(); }
  bool operator==(const Datatype&) const = default;
};

struct InferTensor {
  std::string name;
  Datatype datatype;
  Shape shape;
  // In the protocol's binary form, in which each string follows its length in four bytes.
  std::string_view bytes;
  InferParameters parameters;
};

struct InferRequest {
  struct Output {
    std::string name;
    InferParameters parameters;
  };

  std::string model;
  std::string version;  // Empty for the default one.
  std::string id;
  InferParameters parameters;
  std::vector<InferTensor> inputs;
  // In place of `inputs`: the elements of the model's only input, whose type they must fit.
  std::optional<std::string_view> bare_input;
  std::vector<Output> outputs;  // Empty for all.
  // What the transport allows. The parameter "timeout" may allow less.
  std::optional<std::chrono::nanoseconds> timeout;
  // The bytes of those inputs that had to be decoded. A deque's elements stay where they are.
  std::unique_ptr<std::deque<std::string>> decoded = std::make_unique<std::deque<std::string>>();
};

struct InferReply {
  std::string model;
  std::string version;
  std::string id;
  InferParameters parameters;
  std::vector<InferTensor> outputs;
  std::vector<std::shared_ptr<const void>> memory;  // What the outputs' bytes point into.
};

inline absl::Status TooManyEntries(std::string_view what) {
  return InvalidArgument("LIMIT_EXCEEDED",
                         "the request is past the limit of " + std::to_string(kMaxInferEntries) +
                             " " + std::string(what),
                         {{"limit", "inference_entries"}});
}

}  // namespace gpuyard::server
