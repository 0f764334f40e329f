#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "client/cpp/status_text.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"
#include "gpuyard/print.h"

namespace gpuyard {
namespace {

using internal::Table;

constexpr const char* kUnknown = "unknown";

std::string Label(const Device& device) { return device.name.empty() ? "(not ours)" : device.name; }

std::string Details(const Device& device) {
  std::string model = device.model;
  if (device.emulated && model.find("emulated") == std::string::npos) {
    model = model.empty() || model == "Emulated GPU" ? "emulated GPU" : model + " (emulated)";
  }
  if (device.cores == 0) return model;
  return absl::StrCat(model, ", ", device.cores, device.cores == 1 ? " core" : " cores",
                      device.vector_instructions.empty() ? "" : ", ", device.vector_instructions);
}

template <typename Number>
std::string ReadingText(const std::optional<Number>& value, const char* unit = "") {
  return value.has_value() ? absl::StrCat(std::llround(*value), unit) : kUnknown;
}

std::string HeldText(const std::optional<int64_t>& bytes) {
  return bytes.has_value() ? BytesText(*bytes) : kUnknown;
}

std::string QueueText(const Device& device) {
  std::string text;
  if (device.jobs > 0) {
    text = absl::StrCat(device.jobs, device.jobs == 1 ? " job, " : " jobs, ",
                        SecondsText(device.queued_seconds));
  }
  if (device.queued_leases > 0) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", device.queued_leases,
                    device.queued_leases == 1 ? " lease" : " leases");
  }
  return text;
}

Table StateTable(const std::vector<Device>& devices) {
  Table table({"DEVICE", "STATE", "MEMORY", "LIVE", "CACHED", "OUTSIDE", "QUEUE", "MODEL"});
  for (const Device& device : devices) {
    table.AddRow({Label(device), device.state, BytesText(device.memory_total_bytes),
                  BytesText(device.memory_live_bytes), BytesText(device.memory_cached_bytes),
                  device.is_real_gpu() ? HeldText(device.memory_outside_bytes) : "",
                  QueueText(device), Details(device)});
  }
  return table;
}

Table SensorTable(const std::vector<const Device*>& gpus) {
  Table table({"DEVICE", "LOAD", "TEMP", "POWER", "ECC CORRECTED", "UNCORRECTED", "XID ERRORS"});
  for (const Device* gpu : gpus) {
    const bool has_limit = gpu->power_watts && gpu->power_limit_watts;
    table.AddRow({gpu->name, ReadingText(gpu->utilization_percent, "%"),
                  ReadingText(gpu->temperature_celsius, " C"),
                  has_limit ? ReadingText(gpu->power_watts, " / ") +
                                  ReadingText(gpu->power_limit_watts, " W")
                            : ReadingText(gpu->power_watts, " W"),
                  ReadingText(gpu->ecc_corrected_errors), ReadingText(gpu->ecc_uncorrected_errors),
                  ReadingText(gpu->xid_errors) +
                      (gpu->last_xid == 0 ? "" : absl::StrCat(", last ", gpu->last_xid))});
  }
  return table;
}

std::string ClockText(std::optional<int> now, std::optional<int> most) {
  return now && most ? absl::StrCat(*now, " / ", *most, " MHz") : ReadingText(now, " MHz");
}

std::string RateText(std::optional<int64_t> bytes) {
  return bytes.has_value() ? BytesText(*bytes) + "/s" : kUnknown;
}

Table SpeedTable(const std::vector<const Device*>& gpus) {
  Table table({"DEVICE", "CLOCK", "MEMORY CLOCK", "THROTTLED BY", "ENERGY", "PCIE", "RX", "TX"});
  for (const Device* gpu : gpus) {
    const auto& causes = gpu->throttle_causes;
    const std::string throttled = causes ? absl::StrJoin(*causes, ", ") : kUnknown;
    table.AddRow(
        {gpu->name, ClockText(gpu->clock_mhz, gpu->max_clock_mhz),
         ClockText(gpu->memory_clock_mhz, gpu->max_memory_clock_mhz),
         throttled.empty() ? "nothing" : throttled,
         gpu->energy_joules ? absl::StrFormat("%.2f kWh", *gpu->energy_joules / 3.6e6) : kUnknown,
         gpu->pcie_generation && gpu->pcie_lanes
             ? absl::StrCat("gen ", *gpu->pcie_generation, " x", *gpu->pcie_lanes)
             : kUnknown,
         RateText(gpu->pcie_rx_bytes_per_second), RateText(gpu->pcie_tx_bytes_per_second)});
  }
  return table;
}

Table ProcessTable(const std::vector<const Device*>& gpus) {
  Table table({"DEVICE", "PID", "USER", "MEMORY", "KIND", "COMMAND"});
  const auto seen = [](const std::string& text) { return text.empty() ? kUnknown : text; };
  for (const Device* gpu : gpus) {
    if (!gpu->processes.has_value()) {
      table.AddRow({gpu->name, kUnknown, "", "", "", ""});
      continue;
    }
    for (const GpuProcess& it : *gpu->processes) {
      table.AddRow({gpu->name, absl::StrCat(it.pid), seen(it.user), HeldText(it.memory_bytes),
                    it.kind, seen(it.command)});
    }
  }
  return table;
}

Table HolderTable(const std::vector<Device>& devices) {
  Table table({"DEVICE", "LEASE", "HOLDER", "SHARE", "PURPOSE"});
  for (const Device& device : devices) {
    for (const GpuHolder& it : device.holders) {
      table.AddRow({device.name, it.lease_id, it.user,
                    it.memory_bytes == 0 ? "" : BytesText(it.memory_bytes),
                    Abbreviate(it.purpose, 60)});
    }
  }
  return table;
}

Table IdentityTable(const std::vector<const Device*>& gpus) {
  const bool has_mig =
      std::ranges::any_of(gpus, [](const Device* it) { return !it->mig_parent_uuid.empty(); });
  std::vector<std::string> headings = {"DEVICE", "UUID", "PCI ID", "COMPUTE"};
  if (has_mig) headings.emplace_back("MIG INSTANCE OF");
  Table table(headings);
  for (const Device* gpu : gpus) {
    std::vector<std::string> row = {Label(*gpu), gpu->uuid, gpu->pci_id, gpu->compute_capability};
    if (has_mig) row.push_back(gpu->mig_parent_uuid);
    table.AddRow(row);
  }
  return table;
}

Table PeerTable(const std::vector<const Device*>& gpus) {
  std::vector<std::string> headings = {"PEER ACCESS"};
  for (const Device* gpu : gpus) headings.push_back(internal::ShortName(gpu->name));
  Table table(headings);
  for (const Device* from : gpus) {
    std::vector<std::string> row = {from->name};
    for (const Device* to : gpus) {
      const bool reaches = std::ranges::find(from->peers, to->name) != from->peers.end();
      row.emplace_back(from == to ? "-" : reaches ? "yes" : "no");
    }
    table.AddRow(row);
  }
  return table;
}

std::vector<std::string> DeviceNotes(const DeviceList& list) {
  std::vector<std::string> notes;
  for (const Device& device : list.devices) {
    const std::string& name = device.name.empty() ? device.uuid : device.name;
    // The queue says why a device is busy.
    if (!device.state_cause.empty() && device.state != "busy") {
      notes.push_back(absl::StrCat(name, " is ", device.state, ": ", device.state_cause));
    }
    if (!device.reading_error.empty() && device.reading_error != device.state_cause) {
      notes.push_back(absl::StrCat(name, " has no readings: ", device.reading_error));
    }
  }
  notes.insert(notes.end(), list.notes.begin(), list.notes.end());
  return notes;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const DeviceList& list) {
  std::vector<const Device*> cards;
  std::vector<const Device*> ours;
  for (const Device& device : list.devices) {
    if (device.is_real_gpu()) cards.push_back(&device);
    if (device.is_real_gpu() && !device.name.empty()) ours.push_back(&device);
  }
  out << StateTable(list.devices);
  for (const Table& table : {SensorTable(ours), SpeedTable(ours), HolderTable(list.devices),
                             ProcessTable(ours), IdentityTable(cards)}) {
    if (!table.empty()) out << '\n' << table;
  }
  if (ours.size() > 1) out << '\n' << PeerTable(ours);
  const std::vector<std::string> notes = DeviceNotes(list);
  if (!notes.empty()) out << '\n';
  for (const std::string& note : notes) out << "note: " << internal::Printable(note) << '\n';
  return out;
}

}  // namespace gpuyard
