// Finds MIG instances. Each is a GPU of its own to the rest of the server. CUDA may show a process
// only one of them, so they are listed by NVML and then probed one by one.
#pragma once

#include <filesystem>
#include <span>

#include "server/pool/visibility.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

// The whole cards and the instances, in the order of `cards`.
std::vector<ProbedGpu> ProbeWithInstances(const std::filesystem::path& worker_program,
                                          std::span<const ListedCard> cards);

// Applies CUDA_VISIBLE_DEVICES to those. Its numbers count cards, and a card stands for all its
// instances.
Selection SelectWithInstances(std::string_view mask, std::span<const ListedCard> cards,
                              std::span<const ProbedGpu> gpus);

// Replaces each entry from ParseGpuList that is the UUID of a divided card by its instances'.
std::vector<std::string> ExpandDividedCards(std::span<const std::string> entries,
                                            std::span<const ProbedGpu> gpus);

}  // namespace gpuyard::server
