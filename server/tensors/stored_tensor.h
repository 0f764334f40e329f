#pragma once

#include "server/jobs/residents.h"
#include "server/placement/machine.h"
#include "server/store/database.h"

namespace gpuyard::server {

// A named tensor's row in the database.
struct StoredTensor {
  Resident tensor;     // Without its memory, its devices and its times.
  std::string device;  // A GPU's UUID, since numbers can change, or a CPU's name.
  WallTime expire_time;
};

StoredTensor ToStored(const Resident& tensor, const Machine& machine, Clock::time_point now);
// A tensor whose device is gone belongs to the first CPU.
Resident FromStored(StoredTensor stored, const Machine& machine, Clock::time_point now);

absl::StatusOr<std::vector<StoredTensor>> LoadTensors(Database& database);
Statement SaveTensor(const StoredTensor& stored);
Statement ForgetTensor(const std::string& id);

}  // namespace gpuyard::server
