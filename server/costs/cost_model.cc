#include "server/costs/cost_model.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

void EstimateCard(const DeviceInfo& info, DeviceModel& model) {
  const ProbedGpu& card = *info.card;
  const double share = static_cast<double>(info.memory_bytes) /
                       static_cast<double>(std::max<int64_t>(card.memory_bytes, 1));
  const double multiprocessors = std::max(1.0, share * card.multiprocessors);
  // Data-centre chips have a minor version of 0, and far more float64 units.
  const bool fast_float64 = card.compute_minor == 0 && card.compute_major <= 10;
  model.has_tf32 = card.compute_major >= 8;
  model.float32_flops = multiprocessors * 300e9;
  model.float64_flops = model.float32_flops / (fast_float64 ? 2 : 32);
  model.memory_bandwidth = multiprocessors * 12e9;
}

void EstimateCores(const DeviceInfo& info, std::string_view instructions, DeviceModel& model) {
  double core_flops = 25e9;
  if (instructions == "AVX2") core_flops = 70e9;
  if (instructions == "AVX-512") core_flops = 130e9;
  model.float32_flops = info.cores.threads * core_flops;
  model.float64_flops = model.float32_flops / 2;
  model.memory_bandwidth = std::min(info.cores.threads * 16e9, 100e9);
}

Machine ModelMachine(const Inventory& inventory) {
  Machine machine{.capacity = {inventory.devices.back().usable_bytes},
                  .no_gpu_cause = inventory.no_gpu_cause};
  for (const DeviceInfo& info : inventory.devices) {
    DeviceModel& model = machine.devices.emplace_back(info.name, info.uuid, info.is_gpu, info.index,
                                                      info.emulated, info.fault);
    if (info.card.has_value()) {
      EstimateCard(info, model);
    } else {
      EstimateCores(info, inventory.vector_instructions, model);
    }
    if (info.is_gpu) machine.capacity.push_back(info.usable_bytes);
  }
  return machine;
}

}  // namespace

CostModel::CostModel(Executor& /*executor*/, Pool& pool, std::filesystem::path /*folder*/)
    : machine_(std::make_shared<Machine>(ModelMachine(pool.inventory()))) {}

void CostModel::Observe(const Plan& /*plan*/, const Stage& /*stage*/, const StageDone& /*done*/) {}

}  // namespace gpuyard::server
