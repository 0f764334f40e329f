#pragma once

#include <set>

#include "server/costs/cost_files.h"
#include "server/costs/siblings.h"
#include "server/placement/plan.h"
#include "server/pool/inventory.h"

namespace gpuyard::server {

// The costs of the devices of one model, which share all that is learnt on any of them.
class DeviceFamily {
 public:
  // Devices with the same name are one family.
  static std::string NameOf(const DeviceInfo& device, const Inventory& inventory);

  DeviceFamily(const DeviceInfo& first, const Inventory& inventory);

  // Takes in a device, with what is stored for it.
  void Add(const DeviceInfo& device, const CostFiles& files);
  void Save(CostFiles& files) const;

  bool calibrated() const { return calibrated_; }
  void Adopt(const Calibration& measured);

  // Sets the model's rates, links and factors, which counts as publishing them.
  void Describe(const DeviceInfo& device, DeviceModel& model);

  // A stage's time, as terms at the family's nominal rates.
  struct Sample {
    std::vector<CostTerm> terms;  // One for each factor.
    std::string aspect;
    int64_t page_faults = 0;
    WorkKind fault_work = WorkKind::kComputeFault;
    double seconds = 0;
    bool cold = false;
  };

  // What the stage is now expected to take, and what the published costs say.
  struct Revision {
    double seconds = 0;
    double published_seconds = 0;
    int64_t new_factors = 0;  // Those that it was the first stage to have.
    bool set_apart = false;   // The device now differs from its siblings, or no longer does.
  };

  // Empty if the stage has nothing to teach.
  std::optional<Sample> SampleOf(const Plan& plan, const Stage& stage, const StageDone& done) const;
  Revision Learn(const DeviceInfo& device, Sample sample, Clock::time_point now);

  // For one thread to touch this many pages for the first time.
  double FaultSeconds(WorkKind fault_work, double pages) const;

 private:
  void SetRates(const Calibration& rates);
  double LinkRate(WorkKind link) const;

  const Inventory& inventory_;
  const std::string name_;
  const bool is_card_;
  std::string file_suffix_;      // A file is named by its card and this.
  std::set<std::string> cards_;  // UUIDs, or one empty string for devices made of cores.

  bool calibrated_ = false;
  Calibration rates_;
  DeviceModel nominal_;  // With those rates.
  int64_t stages_ = 0;
  FactorFilter filter_;
  Siblings siblings_;
  std::vector<double> published_;
};

int32_t SourceGpuOf(const Plan& plan, const Stage& stage, const Step& direct_copy);

}  // namespace gpuyard::server
