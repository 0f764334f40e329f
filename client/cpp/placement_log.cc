#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <sstream>

#include "client/cpp/status_text.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"
#include "gpuyard/print.h"

namespace gpuyard {
namespace {

constexpr size_t kMaxLoggedNodes = 200;

std::string MarkEmulated(const std::string& device, bool emulated) {
  return emulated ? device + " (emulated)" : device;
}

// Copies and memory name a device without saying if it is emulated.
std::string MemoryLabel(const Report& report, const std::string& device) {
  const auto entry = std::ranges::find(report.devices, device, &DeviceSummary::device);
  return MarkEmulated(device, entry != report.devices.end() && entry->emulated);
}

internal::Table CopyTable(const Report& report) {
  internal::Table table({"COPY OF", "FROM", "TO", "SIZE"});
  for (const Copy& copy : report.copies) {
    table.AddRow({copy.node, MemoryLabel(report, copy.source),
                  MemoryLabel(report, copy.destination), BytesText(copy.size_bytes)});
  }
  return table;
}

internal::Table ShareTable(const Report& report, bool has_run) {
  internal::Table table({"DEVICE", "NODES", "PREDICTED", "MEASURED", "COPIED IN", "COPIED OUT"});
  for (const DeviceSummary& entry : report.devices) {
    table.AddRow({MarkEmulated(entry.device, entry.emulated), absl::StrCat(entry.nodes),
                  SecondsText(entry.predicted_seconds),
                  has_run ? SecondsText(entry.measured_seconds) : "", BytesText(entry.bytes_in),
                  BytesText(entry.bytes_out)});
  }
  return table;
}

internal::Table PeakTable(const Report& report) {
  internal::Table table({"MEMORY", "PEAK"});
  for (const MemoryUse& use : report.memory)
    table.AddRow({MemoryLabel(report, use.device), BytesText(use.peak_bytes)});
  return table;
}

std::string ReportTables(const Report& report, const LogOptions& options, bool has_run) {
  std::ostringstream out;
  if (report.summarized || (!options.detail && report.placement.size() > kMaxLoggedNodes)) {
    out << "Summarised by device; ask for detail (--detail) to list each node and copy.\n\n";
  } else {
    out << report.placement << '\n';
    if (!report.copies.empty()) out << CopyTable(report) << '\n';
  }
  if (!report.devices.empty()) out << ShareTable(report, has_run) << '\n';
  if (!report.memory.empty()) out << PeakTable(report) << '\n';
  return std::move(out).str();
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const std::vector<Placement>& placement) {
  const auto short_name = [](std::string* text, const std::string& device) {
    *text += internal::ShortName(device);
  };
  internal::Table table({"NODE", "OP", "DEVICE", "SPLIT OVER", "PART OF", "REASON"});
  for (const Placement& entry : placement) {
    table.AddRow({entry.node, entry.op,
                  entry.device.empty() ? "-" : MarkEmulated(entry.device, entry.emulated),
                  absl::StrJoin(entry.split_over, " ", short_name), entry.part_of, entry.reason});
  }
  return out << table;
}

std::string PlacementLog(const Plan& plan, const LogOptions& options) {
  return absl::StrCat(ReportTables(plan, options, /*has_run=*/false), "Predicted to take ",
                      SecondsText(plan.predicted_seconds), ".\n");
}

std::string PlacementLog(const Result& result, const LogOptions& options) {
  return absl::StrCat(ReportTables(result, options, /*has_run=*/true), "Predicted to take ",
                      SecondsText(result.predicted_seconds), "; took ",
                      SecondsText(result.run_seconds), ".\n");
}

}  // namespace gpuyard
