#include "client/cli/top_view.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ftxui/screen/string.hpp>

#include "client/cpp/status_text.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

using Style = ScreenLine::Style;
using ScreenLines = std::vector<ScreenLine>;

constexpr size_t kLongestHistory = 400;
constexpr int kMemoryBarWidth = 10;

// Cuts or pads text to a number of columns, of which a character may take two.
std::string FitColumns(std::string_view text, int width) {
  std::vector<std::string> cells = ftxui::Utf8ToGlyphs(internal::Printable(text));
  if (std::ssize(cells) > width && width > 0) {
    if (width > 1 && cells[width - 1].empty()) cells[width - 2] = " ";
    cells[width - 1] = "…";
  }
  cells.resize(std::max(width, 0), " ");
  std::string fitted;
  for (const std::string& cell : cells) fitted += cell;
  return fitted;
}

// The last cell, which has no width, takes what is left of the line.
std::string JoinCells(const std::vector<int>& widths, const std::vector<std::string>& cells) {
  std::string line;
  for (size_t i = 0; i < widths.size(); ++i) line += FitColumns(cells[i], widths[i]) + " ";
  return line + cells.back();
}

std::string HistoryKey(const Device& device) { return device.name + device.uuid; }

std::string HistoryBar(const std::deque<std::optional<int>>& loads, int width) {
  constexpr std::array kLevels = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const auto shown = std::min<int64_t>(width, std::ssize(loads));
  std::string bar(width - shown, ' ');
  for (auto load = loads.end() - shown; load != loads.end(); ++load) {
    // Any load at all stands above none.
    bar += load->has_value() ? kLevels[(std::clamp(**load, 0, 100) * 7 + 99) / 100] : "?";
  }
  return bar;
}

std::string MemoryBar(const Device& device) {
  const std::array<std::pair<int64_t, const char*>, 3> parts = {
      {{device.memory_live_bytes, "█"},
       {device.memory_cached_bytes, "░"},
       {device.memory_outside_bytes.value_or(0), "▒"}}};
  const bool known = device.memory_outside_bytes.has_value() || !device.is_real_gpu();
  const double cell_bytes = std::max(1.0, 1.0 * device.memory_total_bytes / kMemoryBarWidth);
  std::string bar;
  int cells = 0;
  double bytes = 0;
  for (const auto& [part, mark] : parts) {
    if (part == 0) continue;
    bytes += part;
    const int end = std::max<int>(cells + 1, std::lround(bytes / cell_bytes));
    for (; cells < std::min(end, kMemoryBarWidth); ++cells) bar += mark;
  }
  for (; cells < kMemoryBarWidth; ++cells) bar += known ? "·" : "?";
  return bar;
}

std::string MemoryFigures(const Device& device) {
  const bool small = device.memory_total_bytes < (int64_t{1} << 30);
  const auto figure = [&](int64_t bytes) {
    return absl::StrFormat("%.1f", bytes / (small ? 0x1p20 : 0x1p30));
  };
  const bool known = device.memory_outside_bytes.has_value() || !device.is_real_gpu();
  const int64_t used = device.memory_live_bytes + device.memory_cached_bytes +
                       device.memory_outside_bytes.value_or(0);
  return absl::StrCat(known ? figure(used) : "?", "/", figure(device.memory_total_bytes),
                      small ? " MiB" : " GiB");
}

template <typename Number>
std::string SensorText(const std::optional<Number>& value, const char* unit) {
  return value.has_value() ? absl::StrCat(std::lround(*value), unit) : "?";
}

// The columns of clocks and PCIe traffic, which a narrow window leaves out.
constexpr int kLeastWidthForSpeed = 100;
constexpr int kSpeedWidth = 27;

std::string SpeedCells(const std::array<std::string, 3>& cells) {
  return JoinCells({8, 8, 8}, {cells[0], cells[1], cells[2], ""});
}

std::string SpeedText(const Device& device) {
  if (!device.is_real_gpu()) return SpeedCells({});
  const auto rate = [](std::optional<int64_t> bytes) {
    return bytes.has_value() ? absl::StrFormat("%.1fGB/s", *bytes / 1e9) : "?";
  };
  return SpeedCells({SensorText(device.clock_mhz, "MHz"), rate(device.pcie_rx_bytes_per_second),
                     rate(device.pcie_tx_bytes_per_second)});
}

std::string DeviceRemark(const Device& device) {
  std::string remark = device.state == "busy" ? "" : device.state_cause;
  const auto add = [&](const auto&... more) {
    absl::StrAppend(&remark, remark.empty() ? "" : "; ", more...);
  };
  if (!device.state_cause.ends_with(device.reading_error)) add(device.reading_error);
  if (device.throttle_causes && !device.throttle_causes->empty() &&
      device.utilization_percent != 0) {
    add("throttled", device.clock_mhz ? absl::StrCat(" to ", *device.clock_mhz, " MHz") : "",
        " by ", absl::StrJoin(*device.throttle_causes, ", "));
  }
  if (device.queued_leases > 0) add(device.queued_leases, " waiting");
  return remark;
}

std::string SpanSince(std::chrono::system_clock::time_point time) {
  return internal::SpanText(std::chrono::system_clock::now() - time);
}

// The start of a job's id is the server's own, and the same for all.
std::string ShownId(const JobInfo& job) { return job.id.substr(job.id.rfind('-') + 1); }
std::string ShownId(const LeaseInfo& lease) { return lease.id; }

template <typename Item>
int IdWidth(const std::vector<Item>& items) {
  size_t width = 5;
  for (const Item& item : items) width = std::max(width, ShownId(item).size());
  return static_cast<int>(width);
}

std::string IdleText(const LeaseInfo& lease) {
  if (!lease.grant_time.has_value()) return "";
  if (!lease.idle_duration.has_value()) return "?";
  return *lease.idle_duration < Seconds(1) ? "" : internal::SpanText(*lease.idle_duration);
}

// A booking that has yet to begin shows how long that is away, as a countdown does.
std::string AgeText(const LeaseInfo& lease) {
  const auto now = std::chrono::system_clock::now();
  if (lease.start_time > now) return "-" + internal::SpanText(*lease.start_time - now);
  return SpanSince(lease.start_time.value_or(lease.grant_time.value_or(lease.create_time)));
}

ScreenLines LeaseLines(const std::vector<LeaseInfo>& leases) {
  if (leases.empty()) return {{"No leases", Style::kQuiet}};
  const std::vector<int> widths = {IdWidth(leases), 9, 11, 11, 7, 7};
  ScreenLines lines = {
      {JoinCells(widths, {"LEASE", "OWNER", "STATE", "GPUS", "FOR", "IDLE", "PURPOSE"}),
       Style::kHeading}};
  for (const LeaseInfo& lease : leases) {
    std::vector<std::string> gpus;
    gpus.reserve(lease.gpus.size());
    for (const LeasedGpu& gpu : lease.gpus) gpus.push_back(gpu.name);
    const std::string place =
        lease.queue_position > 0 ? absl::StrCat(" #", lease.queue_position) : "";
    lines.push_back(
        {JoinCells(widths, {lease.id, lease.owner, lease.state + place,
                            gpus.empty() ? absl::StrCat("wants ", lease.wish.count)
                                         : internal::ShortNames(gpus),
                            AgeText(lease), IdleText(lease),
                            lease.notices.empty() ? lease.purpose : lease.notices[0].message}),
         lease.notices.empty() ? Style::kPlain : Style::kNotice});
  }
  return lines;
}

// Empty if nothing is queued. Each user's count comes first, since the rest may be cut off.
ScreenLines CommandLines(const MachineState& state) {
  if (state.queues.empty()) return {};
  const std::vector<int> widths = {7, 9, 8, 11, 8};
  ScreenLines lines = {
      {JoinCells(widths, {"COMMAND", "OWNER", "STATE", "GPUS", "TIME", "NAME"}), Style::kHeading}};
  for (const QueuedByUser& queue : state.queues) {
    if (queue.waiting == 0 && queue.stalled == 0) continue;
    lines.push_back(
        {JoinCells({widths[0], widths[1]},
                   {"", queue.user,
                    absl::StrCat(queue.waiting, " waiting",
                                 queue.stalled > 0
                                     ? "; no runner until this user runs `gpuyard queue list`"
                                     : "")}),
         queue.stalled > 0 ? Style::kNotice : Style::kPlain});
  }
  for (const CommandInfo& command : state.commands) {
    lines.push_back(
        {JoinCells(widths,
                   {absl::StrCat(command.id), command.owner, command.state,
                    command.gpus.empty() ? absl::StrCat("wants ", command.wish.count)
                                         : internal::ShortNames(command.gpus),
                    SpanSince(command.start_time.value_or(command.create_time)), command.name}),
         command.start_time.has_value() ? Style::kPlain : Style::kQuiet});
  }
  return lines;
}

ScreenLines JobLines(const std::vector<JobInfo>& jobs) {
  if (jobs.empty()) return {{"No jobs", Style::kQuiet}};
  const std::vector<int> widths = {IdWidth(jobs), 9, 12, 11, 8};
  ScreenLines lines = {
      {JoinCells(widths, {"JOB", "OWNER", "STATE", "DEVICES", "TIME", "NOTE"}), Style::kHeading}};
  for (const JobInfo& job : jobs) {
    const double seconds = job.wait_seconds + job.run_seconds;
    Style style = job.active() ? Style::kPlain : Style::kQuiet;
    if (job.state == "failed" || !job.fallback_cause.empty()) style = Style::kNotice;
    lines.push_back(
        {JoinCells(widths,
                   {ShownId(job), job.owner, internal::JobStateText(job),
                    internal::ShortNames(job.devices),
                    seconds < 120 ? SecondsText(seconds) : internal::SpanText(Seconds(seconds)),
                    absl::StrReplaceAll(internal::JobRemark(job), {{"/device:", ""}})}),
         style});
  }
  return lines;
}

// Adds a blank line, then as much of a table as leaves the screen at most `height` lines long.
void AppendTable(ScreenLines table, int64_t height, ScreenLines& screen) {
  const int64_t room = height - std::ssize(screen) - 1;
  if (room <= 0) return;
  if (std::ssize(table) > room) {
    const int64_t left_out = std::ssize(table) - std::max<int64_t>(room - 1, 1);
    table.resize(room);
    if (room > 1) table.back() = {absl::StrCat("… and ", left_out, " more"), Style::kQuiet};
  }
  screen.emplace_back();
  screen.insert(screen.end(), table.begin(), table.end());
}

}  // namespace

void TopView::Update(absl::StatusOr<MachineState> state) {
  state_ = std::move(state);
  for (auto& [key, loads] : loads_) loads.emplace_back();
  if (state_.ok()) {
    for (const Device& device : state_->devices.devices) {
      auto& loads = loads_.try_emplace(HistoryKey(device), 1).first->second;
      loads.back() = device.is_real_gpu() ? device.utilization_percent : device.jobs > 0 ? 100 : 0;
    }
  }
  for (auto& [key, loads] : loads_) {
    if (loads.size() > kLongestHistory) loads.pop_front();
  }
}

std::vector<ScreenLine> TopView::DeviceLines(int width, bool with_causes) const {
  int name = 6;
  for (const Device& device : state_->devices.devices) {
    name = std::max<int>(name, std::ssize(internal::ShortName(device.name)));
  }
  const bool with_speed = width >= kLeastWidthForSpeed;
  const int history = std::max(7, width - 54 - name - (with_speed ? kSpeedWidth : 0));
  const std::string speed_headings = with_speed ? SpeedCells({"CLOCK", "PCIE RX", "PCIE TX"}) : "";
  const std::vector<int> widths = {name, 9, 4, history, kMemoryBarWidth + 16};
  ScreenLines lines = {{JoinCells(widths, {"DEVICE", "STATE", "LOAD", "HISTORY", "MEMORY",
                                           speed_headings + "TEMP POWER"}),
                        Style::kHeading}};
  for (const Device& device : state_->devices.devices) {
    std::string sensors = device.emulated ? "emulated" : "";
    if (device.is_real_gpu()) {
      sensors = JoinCells(
          {4}, {SensorText(device.temperature_celsius, "C"), SensorText(device.power_watts, "W")});
    }
    if (with_speed) sensors.insert(0, SpeedText(device));
    const bool ours = !device.name.empty();
    Style style =
        device.state == "occupied" || device.state == "draining" ? Style::kNotice : Style::kPlain;
    if (device.state == "faulty") style = Style::kAlarm;
    lines.push_back(
        {JoinCells(widths,
                   {ours ? internal::ShortName(device.name) : "-", ours ? device.state : "not ours",
                    device.is_real_gpu() ? SensorText(device.utilization_percent, "%") : "",
                    HistoryBar(loads_.at(HistoryKey(device)), history),
                    MemoryBar(device) + " " + MemoryFigures(device), sensors}),
         style});
    const std::string remark = DeviceRemark(device);
    if (with_causes && !remark.empty()) lines.push_back({"       " + remark, Style::kQuiet});
  }
  for (const std::string& node : state_->devices.unreachable_nodes) {
    lines.push_back({node + " is unreachable", Style::kAlarm});
  }
  return lines;
}

std::vector<ScreenLine> TopView::Lines(int width, int height) const {
  const std::string legend = width < 80 ? "" : "█ live ░ cached ▒ outside ? unknown   q quits";
  ScreenLines screen = {
      {FitColumns("gpuyard " + address_, width - ftxui::string_width(legend) - 1) + " " + legend,
       Style::kTitle}};
  if (state_.ok()) {
    // A blank line, a heading, an entry and a count of the rest.
    constexpr int kLeastTable = 4;
    ScreenLines devices = DeviceLines(width, /*with_causes=*/true);
    if (std::ssize(devices) + 2 + 2 * kLeastTable > height)
      devices = DeviceLines(width, /*with_causes=*/false);
    AppendTable(std::move(devices), height, screen);
    const ScreenLines jobs = JobLines(state_->jobs);
    const int64_t half = (height - std::ssize(screen)) / 2;
    const int64_t above_jobs = height - std::min(half, std::ssize(jobs) + 1);
    const ScreenLines commands = CommandLines(*state_);
    const int64_t for_commands = commands.empty() ? 0
                                                  : std::min((above_jobs - std::ssize(screen)) / 2,
                                                             std::ssize(commands) + 1);
    AppendTable(LeaseLines(state_->leases), above_jobs - for_commands, screen);
    if (!commands.empty()) AppendTable(commands, above_jobs, screen);
    AppendTable(jobs, height, screen);
  } else {
    AppendTable({{"The server does not answer. Trying again…", Style::kAlarm},
                 {std::string(state_.status().message()), Style::kQuiet}},
                height, screen);
  }
  for (ScreenLine& line : screen) line.text = FitColumns(line.text, width);
  return screen;
}

}  // namespace gpuyard::cli
