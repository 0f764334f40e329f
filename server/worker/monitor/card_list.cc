#include "server/worker/monitor/card_list.h"

#include <future>
#include <thread>

#include "server/worker/monitor/nvml.h"

namespace gpuyard::server {
namespace {

// CUDA has woken the cards by now, which is the slow part.
constexpr std::chrono::seconds kListingPatience{10};

std::vector<ListedCard::Instance> InstancesOf(const Nvml& nvml, nvmlDevice_t card) {
  std::vector<ListedCard::Instance> instances;
  unsigned places = 0;
  if (nvml.nvmlDeviceGetMaxMigDeviceCount(card, &places) != NVML_SUCCESS) return instances;
  for (unsigned place = 0; place < places; ++place) {
    nvmlDevice_t handle = nullptr;
    unsigned gpu_instance = 0;
    unsigned compute_instance = 0;
    // Any place may be empty, or hold an instance that this container may not use.
    if (nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place, &handle) != NVML_SUCCESS ||
        nvml.nvmlDeviceGetGpuInstanceId(handle, &gpu_instance) != NVML_SUCCESS ||
        nvml.nvmlDeviceGetComputeInstanceId(handle, &compute_instance) != NVML_SUCCESS) {
      continue;
    }
    if (std::string uuid = nvml.UuidOf(handle); !uuid.empty()) {
      instances.push_back({std::move(uuid), static_cast<int32_t>(gpu_instance),
                           static_cast<int32_t>(compute_instance)});
    }
  }
  return instances;
}

std::vector<ListedCard> ListAllCards() {
  std::vector<ListedCard> cards;
  const absl::StatusOr<Nvml> nvml = LoadNvml();
  unsigned count = 0;
  if (!nvml.ok() || nvml->nvmlDeviceGetCount(&count) != NVML_SUCCESS) return cards;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t handle = nullptr;
    if (nvml->nvmlDeviceGetHandleByIndex(index, &handle) != NVML_SUCCESS) continue;
    ListedCard card{.uuid = nvml->UuidOf(handle)};
    unsigned mode = 0;
    unsigned pending_mode = 0;
    card.mig_enabled = nvml->nvmlDeviceGetMigMode(handle, &mode, &pending_mode) == NVML_SUCCESS &&
                       mode == NVML_DEVICE_MIG_ENABLE;
    if (card.mig_enabled) card.instances = InstancesOf(*nvml, handle);
    if (!card.uuid.empty()) cards.push_back(std::move(card));
  }
  return cards;
}

}  // namespace

std::vector<ListedCard> ListCardsByNvml() {
  std::packaged_task<std::vector<ListedCard>()> task(ListAllCards);
  std::future<std::vector<ListedCard>> cards = task.get_future();
  std::thread(std::move(task)).detach();
  if (cards.wait_for(kListingPatience) != std::future_status::ready) return {};
  return cards.get();
}

}  // namespace gpuyard::server
