#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/base/executor.h"
#include "server/costs/factor_filter.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

inline constexpr std::array kRates = {
    std::pair{"float32_flops", &Calibration::float32_flops},
    std::pair{"float64_flops", &Calibration::float64_flops},
    std::pair{"memory_bandwidth", &Calibration::memory_bandwidth},
    std::pair{"upload_bandwidth", &Calibration::upload_bandwidth},
    std::pair{"download_bandwidth", &Calibration::download_bandwidth}};

struct StoredCosts {
  std::string model;
  int64_t stages = 0;  // How many it has learnt from.
  std::optional<Calibration> calibration;
  FactorFilter::Beliefs beliefs;
  std::map<std::string, double> scales;  // Where this device differs from its model, by aspect.
};

// A folder with a JSON file for each device. Files are replaced whole, so servers may share it.
// With an empty path it keeps nothing.
class CostFiles {
 public:
  CostFiles(Executor& executor, std::filesystem::path folder);

  // Nothing, for a file that is missing, damaged or of another version. It blocks.
  std::optional<StoredCosts> Read(const std::string& name) const;
  // Returns at once.
  void Write(const std::string& name, StoredCosts costs);

 private:
  struct Outbox;

  Executor& executor_;
  const std::filesystem::path folder_;
  const std::shared_ptr<Outbox> outbox_;
};

}  // namespace gpuyard::server
