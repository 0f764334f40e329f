// Makes the handles of resident tensors.
#pragma once

#include "client/cpp/connection.h"
#include "gpuyard/resident_tensor.h"

namespace gpuyard::internal {

enum class Ownership {
  kBorrowed,
  kOwned,  // Renewed while a handle lives and freed afterwards, unless it has a name.
};

absl::StatusOr<ResidentTensor> MakeResident(Connection& connection,
                                            const v1::ResidentTensor& message, Ownership ownership);

absl::Status FreeResident(const ResidentTensor& tensor, const Call& call);

}  // namespace gpuyard::internal
