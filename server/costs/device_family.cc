#include "server/costs/device_family.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "server/base/digest.h"
#include "server/costs/estimates.h"

namespace gpuyard::server {
namespace {

constexpr double kNominalFaultSeconds = 2e-6;

// Threads that wait for a busy core can seem a hundred times slower than they are.
constexpr double kLeastShareOfEstimate = 1.0 / 3;

constexpr char kKernelsAspect[] = "kernels";
constexpr char kUploadAspect[] = "upload";
constexpr char kDownloadAspect[] = "download";

// Devices made of cores are never told apart, as they differ only by what else runs on them.
std::string CardOf(const DeviceInfo& device) {
  return device.card.has_value() ? device.card->uuid : "";
}

std::string DirectAspect(const DeviceInfo& source) { return "from " + CardOf(source); }

bool OnOneCard(const DeviceInfo& a, const DeviceInfo& b) {
  return a.card.has_value() && CardOf(a) == CardOf(b);
}

int64_t PartsOfCard(const DeviceInfo& device, const Inventory& inventory) {
  return std::ranges::count_if(inventory.devices,
                               [&](const DeviceInfo& other) { return OnOneCard(device, other); });
}

std::vector<double> PriorsFor(const DeviceInfo& device) {
  std::vector<double> priors(FactorKey::kCount);
  for (int32_t i = 0; i < FactorKey::kCount; ++i)
    priors[i] = EstimateFactor(device, FactorKey::At(i));
  return priors;
}

// The rate that a factor's nominal times come from. Null if they are fixed.
double Calibration::* RateBehind(const FactorKey& key) {
  if (key.work == WorkKind::kDownload) return &Calibration::download_bandwidth;
  if (key.work == WorkKind::kUpload || key.work == WorkKind::kDirectCopy)
    return &Calibration::upload_bandwidth;
  if (key.work >= WorkKind::kLaunch) return nullptr;
  if (key.traffic) return &Calibration::memory_bandwidth;
  return key.precision == Precision::kFloat64 ? &Calibration::float64_flops
                                              : &Calibration::float32_flops;
}

void AddTerm(std::vector<CostTerm>& terms, const CostTerm& term) {
  const auto same = std::ranges::find(terms, term.factor, &CostTerm::factor);
  if (same == terms.end()) return terms.push_back(term);
  same->nominal_seconds += term.nominal_seconds;
}

}  // namespace

std::string DeviceFamily::NameOf(const DeviceInfo& device, const Inventory& inventory) {
  if (!device.card.has_value()) {
    return absl::StrCat(device.is_gpu ? "GPU emulated on " : "", device.cores.threads, " x ",
                        inventory.devices.back().model, ", ", inventory.vector_instructions);
  }
  const ProbedGpu& card = *device.card;
  return absl::StrCat(card.model, ", ", card.multiprocessors, " multiprocessors, compute ",
                      card.compute_major, ".", card.compute_minor, ", split in ",
                      PartsOfCard(device, inventory));
}

DeviceFamily::DeviceFamily(const DeviceInfo& first, const Inventory& inventory)
    : inventory_(inventory),
      name_(NameOf(first, inventory)),
      is_card_(first.card.has_value()),
      nominal_{.is_gpu = first.is_gpu,
               .has_tf32 = first.card.has_value() && first.card->compute_major >= 8},
      filter_(PriorsFor(first)) {
  SetRates(EstimateRates(first, inventory.vector_instructions));
  if (!first.card.has_value()) {
    file_suffix_ = absl::StrCat(first.is_gpu ? "emulated-" : "cpu-", first.cores.threads, "-",
                                Digest(name_).substr(0, 12));
  } else if (const int64_t parts = PartsOfCard(first, inventory); parts > 1) {
    file_suffix_ = absl::StrCat("-split-", parts);
  }
}

void DeviceFamily::SetRates(const Calibration& rates) {
  rates_ = rates;
  nominal_.float32_flops = rates.float32_flops;
  nominal_.float64_flops = rates.float64_flops;
  nominal_.memory_bandwidth = rates.memory_bandwidth;
}

void DeviceFamily::Add(const DeviceInfo& device, const CostFiles& files) {
  const std::string card = CardOf(device);
  if (!cards_.insert(card).second) return;
  std::optional<StoredCosts> stored = files.Read(card + file_suffix_);
  if (!stored.has_value() || stored->model != name_) return;
  for (const auto& [aspect, scale] : stored->scales) siblings_.SetScale({card, aspect}, scale);
  // Another server may have owned some of the cards, so the files can differ.
  const bool has_rates = stored->calibration.has_value();
  if (std::pair(has_rates, stored->stages) <= std::pair(calibrated_, stages_)) return;
  calibrated_ = has_rates;
  if (has_rates) SetRates(*stored->calibration);
  stages_ = stored->stages;
  filter_.beliefs() = std::move(stored->beliefs);
}

void DeviceFamily::Save(CostFiles& files) const {
  if (!calibrated_ && stages_ == 0) return;
  for (const std::string& card : cards_) {
    StoredCosts costs{.model = name_, .stages = stages_, .beliefs = filter_.beliefs()};
    if (calibrated_) costs.calibration = rates_;
    for (const auto& [part, scale] : siblings_.scales()) {
      if (part.card == card) costs.scales[part.aspect] = scale;
    }
    files.Write(card + file_suffix_, std::move(costs));
  }
}

void DeviceFamily::Adopt(const Calibration& measured) {
  Calibration rates = rates_;
  for (const auto& [name, rate] : kRates) {
    if (measured.*rate <= 0) continue;
    rates.*rate = std::max(measured.*rate, is_card_ ? 0 : rates_.*rate * kLeastShareOfEstimate);
  }
  // What real stages have taught stands.
  for (auto& [index, belief] : filter_.beliefs()) {
    const auto rate = RateBehind(FactorKey::At(index));
    if (rate != nullptr) belief.log += std::log(rates.*rate / rates_.*rate);
  }
  SetRates(rates);
  calibrated_ = true;
}

double DeviceFamily::LinkRate(WorkKind link) const { return rates_.*RateBehind({link}); }

void DeviceFamily::Describe(const DeviceInfo& device, DeviceModel& model) {
  const auto scale = [&](std::string aspect) {
    return siblings_.ScaleOf({CardOf(device), std::move(aspect)});
  };
  const auto bandwidth = [&](WorkKind link, std::string aspect) {
    return LinkRate(link) / published_[FactorKey{link}.index()] / scale(std::move(aspect));
  };
  model.factors = published_ = filter_.Factors();
  model.has_tf32 = nominal_.has_tf32;
  const double slowness = scale(kKernelsAspect);
  model.float32_flops = rates_.float32_flops / slowness;
  model.float64_flops = rates_.float64_flops / slowness;
  model.memory_bandwidth = rates_.memory_bandwidth / slowness;
  if (!device.is_gpu) return;
  model.upload_bandwidth = bandwidth(WorkKind::kUpload, kUploadAspect);
  model.download_bandwidth = bandwidth(WorkKind::kDownload, kDownloadAspect);
  model.direct_bandwidths.clear();
  for (const DeviceInfo& source : inventory_.devices) {
    if (!source.is_gpu) continue;
    model.direct_bandwidths.push_back(OnOneCard(device, source)
                                          ? model.memory_bandwidth / 2
                                          : bandwidth(WorkKind::kDirectCopy, DirectAspect(source)));
  }
}

std::optional<DeviceFamily::Sample> DeviceFamily::SampleOf(const Plan& plan, const Stage& stage,
                                                           const StageDone& done) const {
  Sample sample{.aspect = kKernelsAspect,
                .page_faults = done.page_faults,
                .fault_work = static_cast<WorkKind>(static_cast<int>(WorkKind::kComputeFault) +
                                                    static_cast<int>(stage.lane)),
                .seconds = done.seconds - done.setup_seconds,
                .cold = done.cold};
  if (sample.seconds <= 0) return std::nullopt;
  for (size_t i = 0; i < stage.steps.size(); ++i) {
    const Step& step = stage.steps[i];
    if (step.kernel.As<DiscardKernel>() != nullptr) continue;
    const auto* copy = step.kernel.As<CopyKernel>();
    if (copy == nullptr) {
      const Task& task = plan.program->tasks[stage.step_tasks[i]];
      for (const CostTerm& term : CostTermsOf(task, nominal_)) AddTerm(sample.terms, term);
      continue;
    }
    const auto over = [&](WorkKind link, std::string aspect) {
      if (stage.lane != Lane::kCompute) sample.aspect = std::move(aspect);
      return CostTerm{FactorKey{link}.index(), static_cast<double>(copy->bytes) / LinkRate(link)};
    };
    CostTerm term = MoveTerm(copy->bytes, nominal_);
    if (copy->direction == CopyKernel::Direction::kUpload) {
      term = over(WorkKind::kUpload, kUploadAspect);
    } else if (copy->direction == CopyKernel::Direction::kDownload) {
      term = over(WorkKind::kDownload, kDownloadAspect);
    } else if (copy->direction == CopyKernel::Direction::kPeer) {
      const DeviceInfo& source = inventory_.devices[SourceGpuOf(plan, stage, step)];
      if (!OnOneCard(inventory_.devices[stage.device], source)) {
        term = over(WorkKind::kDirectCopy, DirectAspect(source));
      }
    }
    AddTerm(sample.terms, LaunchTerm(nominal_));
    AddTerm(sample.terms, term);
  }
  if (sample.terms.empty()) return std::nullopt;
  return sample;
}

DeviceFamily::Revision DeviceFamily::Learn(const DeviceInfo& device, Sample sample,
                                           Clock::time_point now) {
  const Siblings::Part part{CardOf(device), sample.aspect};
  const double fault_seconds =
      FaultSeconds(sample.fault_work, static_cast<double>(sample.page_faults));
  const double expected = filter_.Predict(sample.terms);
  Revision revision;
  if (cards_.size() > 1 && !sample.cold && fault_seconds < expected / 10) {
    revision.set_apart = siblings_.Compare(part, SignatureOf(sample.terms), sample.seconds, now);
  }

  const double seconds = sample.seconds / siblings_.ScaleOf(part);
  // A cold stage's time is only an upper bound.
  if (!sample.cold || seconds < expected + fault_seconds) {
    sample.terms.push_back({FactorKey{sample.fault_work}.index(),
                            kNominalFaultSeconds * static_cast<double>(sample.page_faults)});
    const int64_t known = std::ssize(filter_.beliefs());
    filter_.Learn(sample.terms, seconds);
    revision.new_factors = std::ssize(filter_.beliefs()) - known;
    sample.terms.pop_back();
    ++stages_;
  }
  revision.seconds = filter_.Predict(sample.terms);
  for (const CostTerm& term : sample.terms) {
    revision.published_seconds += term.nominal_seconds * published_[term.factor];
  }
  return revision;
}

double DeviceFamily::FaultSeconds(WorkKind fault_work, double pages) const {
  return pages * kNominalFaultSeconds * filter_.Factor(FactorKey{fault_work}.index());
}

int32_t SourceGpuOf(const Plan& plan, const Stage& stage, const Step& direct_copy) {
  return Machine::GpuOf(plan.slots[stage.slots[direct_copy.inputs[0].slot]].memory);
}

}  // namespace gpuyard::server
