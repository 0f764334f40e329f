#include "server/costs/estimates.h"

#include <algorithm>
#include <cmath>

namespace gpuyard::server {
namespace {

constexpr double kCacheBytes = 32 << 20;

Calibration CardRates(const DeviceInfo& device) {
  const ProbedGpu& card = *device.card;
  const double share = static_cast<double>(device.memory_bytes) /
                       static_cast<double>(std::max<int64_t>(card.memory_bytes, 1));
  const double multiprocessors = std::max(1.0, share * card.multiprocessors);
  // Data-centre chips have a minor version of 0, and far more float64 units.
  const bool fast_float64 = card.compute_minor == 0 && card.compute_major <= 10;
  const double flops = multiprocessors * 300e9;
  return {flops, flops / (fast_float64 ? 2 : 32), multiprocessors * 12e9};
}

Calibration CoreRates(int threads, std::string_view instructions) {
  double core_flops = 25e9;
  if (instructions == "AVX2") core_flops = 70e9;
  if (instructions == "AVX-512") core_flops = 130e9;
  return {threads * core_flops, threads * core_flops / 2, std::min(threads * 16e9, 100e9)};
}

double CardFactor(const ProbedGpu& card, const FactorKey& key) {
  if (key.work != WorkKind::kProduct && key.work != WorkKind::kConv &&
      key.work != WorkKind::kAttention) {
    return 1;
  }
  // A large product reads while it multiplies, on tensor cores if the card has them for the dtype.
  if (key.traffic) return key.work == WorkKind::kProduct ? 0.25 : 1;
  if (key.precision == Precision::kTf32) return 0.25;
  return key.precision == Precision::kHalf && card.compute_major >= 7 ? 0.15 : 1;
}

double CoreFactor(const DeviceInfo& device, const FactorKey& key) {
  // An emulated GPU's memory comes in huge pages, if the system has them.
  const bool touches_own =
      key.work == WorkKind::kComputeFault || key.work == WorkKind::kUploadFault;
  if (touches_own) return device.emulated ? 15 : 1;
  if (!key.traffic) {
    // Half types are widened to be multiplied.
    return key.work <= WorkKind::kDepthwiseConv && key.precision == Precision::kHalf ? 1.2 : 1;
  }
  // The calibration is too brief to leave the last cache.
  return std::ldexp(FactorKey::kLeastTrafficBytes, key.size) > kCacheBytes ? 1.5 : 1;
}

}  // namespace

Calibration EstimateRates(const DeviceInfo& device, std::string_view vector_instructions) {
  Calibration rates = device.card.has_value()
                          ? CardRates(device)
                          : CoreRates(std::max(device.cores.threads, 1), vector_instructions);
  rates.upload_bandwidth = DeviceModel().upload_bandwidth;
  rates.download_bandwidth = DeviceModel().download_bandwidth;
  return rates;
}

double EstimateFactor(const DeviceInfo& device, const FactorKey& key) {
  return device.card.has_value() ? CardFactor(*device.card, key) : CoreFactor(device, key);
}

}  // namespace gpuyard::server
