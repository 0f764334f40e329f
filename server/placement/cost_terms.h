// A task's time is a sum of terms. Each is a nominal time, from the device's peak rates, times a
// factor that is learnt for that device, kind of work, dtype and size.
#pragma once

#include <absl/container/inlined_vector.h>

#include <string>

#include "server/graph/kernel_work.h"
#include "server/placement/machine.h"

namespace gpuyard::server {

enum class Precision : uint8_t { kFloat32, kTf32, kFloat64, kHalf, kInteger, kCount };

// Which factor a term has.
struct FactorKey {
  // Each size has twice the traffic of the last, from what fits in a core's cache to what fits in
  // none. The first is less than kLeastTrafficBytes.
  static constexpr int32_t kSizes = 12;
  static constexpr double kLeastTrafficBytes = 128 << 10;
  static constexpr int32_t kCount =
      static_cast<int32_t>(WorkKind::kCount) * static_cast<int32_t>(Precision::kCount) * 2 * kSizes;

  WorkKind work = WorkKind::kLaunch;
  Precision precision = Precision::kFloat32;
  bool traffic = false;  // Otherwise arithmetic, if the work has both.
  int32_t size = 0;

  // Into DeviceModel::factors. Keys that differ only in size are neighbours.
  int32_t index() const;
  static FactorKey At(int32_t index);
  // Such as "product float32 arithmetic 3".
  std::string Name() const;
};

struct CostTerm {
  int32_t factor = 0;  // A key's index.
  double nominal_seconds = 0;
};

using CostTerms = absl::InlinedVector<CostTerm, 6>;

// The task must have a kernel.
CostTerms CostTermsOf(const Task& task, const DeviceModel& device);
// For a copy within the device's memory.
CostTerm MoveTerm(int64_t bytes, const DeviceModel& device);
CostTerm LaunchTerm(const DeviceModel& device);

}  // namespace gpuyard::server
