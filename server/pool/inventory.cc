#include "server/pool/inventory.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdlib>
#include <future>

#include "common/gpu_device_files.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/base/log.h"
#include "server/pool/gpu_list.h"
#include "server/pool/gpu_lock.h"
#include "server/pool/mig.h"
#include "server/pool/prober.h"
#include "server/pool/visibility.h"
#include "server/protocol/scratch_limits.h"

namespace gpuyard::server {
namespace {

// The host memory that a card's worker takes for CUDA's libraries and for staging.
constexpr int64_t kCardWorkerHostBytes = int64_t{512} << 20;

// A CUDA context with cuBLAS's kernels, and the fixed workspaces of products, reductions and
// convolutions.
int64_t WorkerOverhead(int64_t card_bytes) { return std::min(card_bytes / 8, int64_t{1} << 30); }

void NoteAbsence(std::string reason, const std::string& message, Inventory& inventory) {
  inventory.absences.push_back({std::move(reason), message});
  inventory.notes.push_back(message);
}

std::vector<std::string> UuidsOf(const std::vector<ProbedGpu>& gpus) {
  std::vector<std::string> uuids;
  uuids.reserve(gpus.size());
  for (const ProbedGpu& gpu : gpus) uuids.push_back(gpu.uuid);
  return uuids;
}

void Narrow(std::vector<ProbedGpu>& gpus, std::string_view setting, std::string_view list,
            const Selection& selection, const char* reason, Inventory& inventory) {
  if (gpus.empty()) return;
  if (selection.chosen.size() < gpus.size() || !selection.problem.empty()) {
    NoteAbsence(reason,
                absl::StrCat(setting, Quote(list), " hides ", gpus.size() - selection.chosen.size(),
                             " of ", gpus.size(), gpus.size() == 1 ? " GPU" : " GPUs",
                             selection.problem.empty() ? "" : ": ", selection.problem),
                inventory);
  }
  std::vector<ProbedGpu> chosen;
  chosen.reserve(selection.chosen.size());
  for (const size_t index : selection.chosen) chosen.push_back(std::move(gpus[index]));
  gpus = std::move(chosen);
}

absl::Status ApplyGpusFlag(std::vector<ProbedGpu>& gpus, const DeviceOptions& options,
                           Inventory& inventory) {
  ASSIGN_OR_RETURN(const std::vector<std::string> entries,
                   ParseGpuList(*options.gpus, gpus.size()));
  // A driver that has failed is no mistake in the flag. The server starts, so that `doctor` and the
  // health check can say what is wrong.
  const auto is_broken_driver = [](const Inventory::Absence& it) {
    return it.reason.starts_with("DRIVER_") && it.reason != "DRIVER_MISSING";
  };
  if (gpus.empty() &&
      (!options.lock_gpus || std::ranges::any_of(inventory.absences, is_broken_driver))) {
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<size_t>> chosen =
      FindListedGpus(ExpandDividedCards(entries, gpus), UuidsOf(gpus));
  if (!chosen.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(chosen.status().message(),
                                                   inventory.notes.empty() ? "" : "; ",
                                                   absl::StrJoin(inventory.notes, "; ")));
  }
  Narrow(gpus, "--gpus ", *options.gpus, {*std::move(chosen)}, "HIDDEN_BY_FLAG", inventory);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ProbedGpu>> FindVisibleGpus(const DeviceOptions& options,
                                                       const std::filesystem::path& worker_program,
                                                       Inventory& inventory) {
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  // Waking the GPUs takes seconds, so where there are several, both processes do it at once.
  std::future<std::vector<std::string>> default_order =
      std::async(GpuDeviceFiles().size() > 1 ? std::launch::async : std::launch::deferred,
                 ProbeDefaultOrder, worker_program);
  // The probe sees all the GPUs and the mask is applied here, so that we can say what it hides.
  ASSIGN_OR_RETURN(ProbeReport report, Probe(worker_program, std::nullopt));
  inventory.vector_instructions = report.vector_instructions;
  const bool has_mig = std::ranges::any_of(report.cards, &ListedCard::mig_enabled);
  // Without NVML's list, only the driver can tell which instances a mask names.
  const bool driver_masks = !has_mig && mask != nullptr && absl::StrContains(mask, "MIG-");
  if (has_mig || driver_masks) {
    inventory.numbering.obstacle =
        "this machine has MIG on, and only a UUID is sure to name the right GPU or instance";
  } else {
    inventory.numbering = NumberGpus(
        report.gpus, report.gpus.size() > 1 ? default_order.get() : std::vector<std::string>());
  }
  if (driver_masks) {
    ASSIGN_OR_RETURN(report, Probe(worker_program, mask));
    for (ProbedGpu& gpu : report.gpus) gpu.uuid.replace(0, 3, "MIG");
  }
  std::vector<ProbedGpu> gpus =
      has_mig ? ProbeWithInstances(worker_program, report.cards) : std::move(report.gpus);
  for (const ListedCard& card : report.cards) {
    if (!card.mig_enabled || !card.instances.empty()) continue;
    NoteAbsence("MIG_EMPTY",
                absl::StrCat(card.uuid, " has MIG on, and no instance that this user may use"),
                inventory);
  }
  if (gpus.empty() && inventory.absences.empty()) {
    std::string note =
        report.cuda_error.empty() ? "the NVIDIA driver lists no GPU" : report.cuda_error;
    if (mask != nullptr) absl::StrAppend(&note, ", and CUDA_VISIBLE_DEVICES is ", Quote(mask));
    std::string reason = report.cuda_error_reason;
    if (reason.empty()) reason = report.cuda_error.empty() ? "NO_GPU" : "DRIVER_FAILED";
    NoteAbsence(std::move(reason), note, inventory);
  }
  if (mask != nullptr && !driver_masks) {
    Narrow(
        gpus, "CUDA_VISIBLE_DEVICES=", mask,
        has_mig ? SelectWithInstances(mask, report.cards, gpus) : SelectGpus(mask, UuidsOf(gpus)),
        "HIDDEN_BY_ENVIRONMENT", inventory);
  }
  if (options.gpus.has_value()) {
    RETURN_IF_ERROR(WithContext(ApplyGpusFlag(gpus, options, inventory), "--gpus"));
  }
  return gpus;
}

DeviceInfo DescribeCard(const ProbedGpu& card, int parts) {
  return {.is_gpu = true,
          .uuid = card.uuid,
          .model = card.model,
          .fault = card.fault,
          .memory_bytes = card.memory_bytes / parts,
          .usable_bytes =
              std::max<int64_t>(0, card.memory_bytes / parts - WorkerOverhead(card.memory_bytes)),
          .card = card};
}

void AddDevice(DeviceInfo device, Inventory& inventory) {
  device.index = static_cast<int32_t>(
      std::ranges::count(inventory.devices, device.is_gpu, &DeviceInfo::is_gpu));
  device.name = absl::StrCat("/device:", device.is_gpu ? "GPU:" : "CPU:", device.index);
  if (!device.fault.empty()) {
    inventory.notes.push_back(absl::StrCat(
        device.name, device.leases_only() ? " can be leased, but runs no jobs: " : " cannot work: ",
        device.fault));
  }
  inventory.devices.push_back(std::move(device));
}

void AddCard(ProbedGpu card, const DeviceOptions& options, Inventory& inventory) {
  const int parts = options.split_gpus;
  absl::StatusOr<std::vector<UniqueFd>> lock =
      card.uuid.empty() || !options.lock_gpus ? std::vector<UniqueFd>() : LockGpu(card.uuid);
  if (absl::IsAlreadyExists(lock.status())) {
    NoteAbsence("OWNED_ELSEWHERE", absl::StrCat(card.uuid, " is ", lock.status().message()),
                inventory);
    inventory.owned_elsewhere.push_back(DescribeCard(card, 1));
    inventory.owned_elsewhere.back().fault = lock.status().message();
    return;
  }
  if (lock.ok()) {
    std::ranges::move(*lock, std::back_inserter(inventory.gpu_locks));
  } else {
    card.fault = lock.status().message();
    card.fault_reason = "LOCK_FAILED";
    card.lacks_toolkit = false;
  }
  for (int part = 0; part < parts; ++part) {
    DeviceInfo device = DescribeCard(card, parts);
    device.part = part;
    if (parts > 1) {
      absl::StrAppend(&device.uuid, "#", part);
      absl::StrAppend(&device.model, " (part ", part + 1, " of ", parts, ")");
    }
    AddDevice(std::move(device), inventory);
  }
}

void LinkPeers(std::vector<DeviceInfo>& cards) {
  for (DeviceInfo& device : cards) {
    for (const DeviceInfo& other : cards) {
      const bool same_card = other.index - other.part == device.index - device.part;
      if (&other != &device &&
          (same_card || std::ranges::count(device.card->peer_uuids, other.card->uuid) > 0)) {
        device.peers.push_back(other.name);
      }
    }
  }
}

absl::Status AddHostDevices(const DeviceOptions& options, Inventory& inventory) {
  Host host = InspectHost();
  host.cores.threads = std::min(host.cores.threads, options.cpu_threads.value_or(INT32_MAX));
  ASSIGN_OR_RETURN(const HostBudget budget,
                   BudgetHost(options, host, static_cast<int>(inventory.devices.size())));
  if (!budget.warning.empty()) LogWarning(budget.warning);
  for (int i = 0; i < options.emulated_gpus; ++i) {
    AddDevice({.is_gpu = true,
               .emulated = true,
               .uuid = absl::StrFormat("GPU-e0000000-0000-0000-0000-%012x", i),
               .model = "Emulated GPU",
               .memory_bytes = budget.emulated_gpu_bytes,
               .usable_bytes = budget.emulated_gpu_bytes,
               .cores = ShareOf(host.cores, i, options.emulated_gpus)},
              inventory);
    NumberEmulatedGpu(inventory.devices.back().uuid, inventory.numbering);
  }
  for (int i = 0; i < options.cpu_devices; ++i) {
    AddDevice({.model = host.processor,
               .memory_bytes = budget.tensor_bytes,
               .usable_bytes = budget.tensor_bytes,
               .cores = ShareOf(host.cores, i, options.cpu_devices)},
              inventory);
  }
  return absl::OkStatus();
}

}  // namespace

int64_t CalibrationBytes(const DeviceInfo& device) {
  if (device.card.has_value()) return WorkerOverhead(device.card->memory_bytes) / 4;
  return std::min(kMostCopyScratchBytes / 4, std::max(device.usable_bytes / 4, int64_t{1} << 20));
}

absl::StatusOr<HostBudget> BudgetHost(const DeviceOptions& options, const Host& host, int cards) {
  const int64_t limit = host.memory_bytes;
  const std::string limit_text = absl::StrCat(
      "the ", BytesText(limit),
      host.memory_is_limited ? " that the server's cgroup allows" : " that the machine has");
  if (options.host_memory.value_or(0) > limit) {
    return absl::InvalidArgumentError(
        absl::StrCat("--host-memory ", BytesText(*options.host_memory), " is more than ",
                     limit_text, "; lower it, or leave it out"));
  }
  const auto scratch = [&](int devices) {
    return devices == 0 ? 0 : devices * CpuScratchBytes(ShareOf(host.cores, 0, devices).threads);
  };
  const int64_t workers =
      scratch(options.cpu_devices) + scratch(options.emulated_gpus) + cards * kCardWorkerHostBytes;
  // A quarter is left for the programs and their clients, or more if the workers may need it. On a
  // very small host no tensor is large enough to need their largest workspaces.
  const int64_t total = limit - std::clamp(workers, limit / 4, limit / 2);

  HostBudget budget;
  const int gpus = options.emulated_gpus;
  budget.emulated_gpu_bytes = options.emulated_gpu_memory.value_or(total / 2 / std::max(gpus, 2));
  // In floating point, since a flag may give any size.
  const double emulated = gpus * static_cast<double>(budget.emulated_gpu_bytes);
  const auto beside_emulated = static_cast<int64_t>(
      std::max(static_cast<double>(total) - emulated, static_cast<double>(total) / 4));
  budget.tensor_bytes = options.host_memory.value_or(beside_emulated);
  if (static_cast<double>(budget.tensor_bytes) + emulated >
      static_cast<double>(limit - std::min(workers, limit / 4))) {
    budget.warning =
        absl::StrCat("tensors may take ", BytesText(budget.tensor_bytes), " on the host",
                     gpus == 0 ? ""
                               : absl::StrCat(" and ", BytesText(budget.emulated_gpu_bytes),
                                              " on each of ", gpus, " emulated GPUs"),
                     ", which with the workers' own needs passes ", limit_text,
                     ". Large jobs may be killed rather than wait; lower --host-memory",
                     gpus == 0 ? "" : " or --emulated-gpu-memory");
  }
  return budget;
}

absl::StatusOr<Inventory> TakeInventory(const DeviceOptions& options,
                                        const std::filesystem::path& worker_program) {
  Inventory inventory{.fixed_costs = options.fixed_costs};
  ASSIGN_OR_RETURN(std::vector<ProbedGpu> cards,
                   FindVisibleGpus(options, worker_program, inventory));
  for (ProbedGpu& card : cards) {
    if (card.one_process_only && options.split_gpus > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--split-gpus needs a process for each part, but the compute mode of ", card.uuid,
          " is EXCLUSIVE_PROCESS, which allows one. Leave the flag out, leave that GPU out with "
          "--gpus, or run `nvidia-smi --compute-mode=DEFAULT`"));
    }
    AddCard(std::move(card), options, inventory);
  }
  LinkPeers(inventory.devices);
  RETURN_IF_ERROR(AddHostDevices(options, inventory));
  const auto works = [](const DeviceInfo& device) { return device.is_gpu && device.fault.empty(); };
  if (std::ranges::none_of(inventory.devices, works)) {
    inventory.no_gpu_cause = Abbreviate(absl::StrJoin(inventory.notes, "; "), 700);
  }
  return inventory;
}

}  // namespace gpuyard::server
