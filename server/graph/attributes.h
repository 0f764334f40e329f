#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string_view>
#include <vector>

#include "server/graph/definition.h"

namespace gpuyard::server {

// Reads a node's attributes by type. One without a fallback is required. Errors name the attribute.
class AttributeReader {
 public:
  explicit AttributeReader(const AttributeMap& attributes) : attributes_(attributes) {}

  bool Has(std::string_view name);

  absl::StatusOr<DType> ReadDType(std::string_view name, std::optional<DType> fallback = {});
  absl::StatusOr<double> ReadNumber(std::string_view name, double fallback);
  absl::StatusOr<int64_t> ReadInteger(std::string_view name, int64_t fallback);
  // Empty if absent.
  absl::StatusOr<std::optional<std::vector<int64_t>>> ReadOptionalIntegers(std::string_view name);
  absl::StatusOr<std::vector<int64_t>> ReadIntegers(std::string_view name);
  // Null and -1 become kUnknownSize.
  absl::StatusOr<Shape> ReadPartialShape(std::string_view name);
  // A number or nested lists.
  absl::StatusOr<Tensor> ReadTensor(std::string_view name, DType dtype);

  // Fails if the node has an attribute that nothing asked for, which is usually a typing mistake.
  absl::Status CheckAllRead() const;

 private:
  template <typename T, typename Convert>
  absl::StatusOr<T> Read(std::string_view name, std::optional<T> fallback, const Convert& convert);

  const AttributeMap& attributes_;
  std::vector<std::string_view> asked_;
};

}  // namespace gpuyard::server
