// Leases deal in what CUDA_VISIBLE_DEVICES can name. Here a card is a whole GPU or a MIG instance.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <vector>

#include "server/leases/lease.h"
#include "server/pool/inventory.h"

namespace gpuyard::server {

struct Card {
  std::vector<int32_t> devices;  // One, unless it is split.
  std::string name;              // Its first device's.
  std::string uuid;
  std::string model;
  std::string fault;
  int64_t memory_bytes = 0;
  bool emulated = false;
  bool jobs_only = false;
  bool one_process_only = false;
};

// In the order of their devices. `jobs_only` are lists, as ParseGpuList reads them.
absl::StatusOr<std::vector<Card>> ListCards(const Inventory& inventory,
                                            std::span<const std::string> jobs_only);

// The place of the one card that a device hint, or a bare number, names.
absl::StatusOr<int> CardNamed(std::span<const Card> cards, std::string_view hint);

// What a wish comes to on this machine.
struct Demand {
  std::vector<int> cards;  // Those that would do: as it names them, or else from the highest.
  int count = 1;
  int64_t share_bytes = 0;
};

// Fails with LEASE_IMPOSSIBLE if no wait could meet it.
absl::StatusOr<Demand> ResolveWish(std::span<const Card> cards, const GpuWish& wish,
                                   std::string_view no_gpu_cause);

}  // namespace gpuyard::server
