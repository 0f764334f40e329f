// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <utility>

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

// ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(a, b));
#define ASSIGN_OR_RETURN(target, expression) \
  GPUYARD_ASSIGN_OR_RETURN(GPUYARD_JOIN(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GPUYARD_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return std::move(result).status();       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define GPUYARD_JOIN(a, b) GPUYARD_JOIN_EXPANDED(a, b)
#define GPUYARD_JOIN_EXPANDED(a, b) a##b
