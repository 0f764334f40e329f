#include "server/monitor/device_history.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "server/base/log.h"

namespace gpuyard::server {
namespace {

// The most that a crash loses.
constexpr int64_t kHistoryStoreSeconds = 30;

int64_t SecondsSince1970() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now())
      .time_since_epoch()
      .count();
}

}  // namespace

void DeviceHistory::Step::Add(const Step& other) {
  for (size_t i = 0; i < kQuantities; ++i) {
    sums[i] += other.sums[i];
    counts[i] += other.counts[i];
  }
  for (size_t i = 0; i < states.size(); ++i) states[i] += other.states[i];
}

const char* DeviceHistory::Step::StateName() const {
  if (states[DeviceState::kFaulty] > 0) return DeviceState::kNames[DeviceState::kFaulty];
  const auto longest = std::ranges::max_element(states);
  return *longest == 0 ? "" : DeviceState::kNames[longest - states.begin()];
}

DeviceHistory::DeviceHistory(Executor& executor, const StatusSources& sources, Database& database,
                             Store& store)
    : sources_(sources),
      store_(store),
      devices_(sources.device_count()),
      stored_at_(SecondsSince1970()) {
  Load(database);
  executor.Post([this] { sources_.readings.Subscribe([this] { TakeSamples(); }); });
}

// A card keeps its past when it gets another number.
std::string DeviceHistory::KeyOf(int32_t device) const {
  const DeviceInfo& info = sources_.device(device);
  return info.card.has_value() ? absl::StrCat(info.uuid, "/", info.part) : info.name;
}

void DeviceHistory::Load(Database& database) {
  constexpr size_t kFirstSum = 3;
  constexpr size_t kFirstState = kFirstSum + size_t{2} * kQuantities;
  for (int32_t device = 0; device < std::ssize(devices_); ++device) {
    for (size_t i = 0; i < kResolutions.size(); ++i) {
      const auto [step_seconds, period_seconds] = kResolutions[i];
      const absl::StatusOr<std::vector<Row>> rows = database.Query(
          {"SELECT * FROM device_history WHERE step = ? AND start BETWEEN ? AND ? AND device = ? "
           "ORDER BY start",
           {step_seconds, stored_at_ - period_seconds, stored_at_, KeyOf(device)}});
      if (!rows.ok()) {
        return LogWarning("the devices' history cannot be read",
                          {{"error", rows.status().message()}});
      }
      for (const Row& row : *rows) {
        Step& step = devices_[device][i].emplace_back();
        step.start = row.Integer(1);
        for (size_t j = 0; j < kQuantities; ++j) {
          step.sums[j] = row.Real(kFirstSum + 2 * j);
          step.counts[j] = static_cast<int32_t>(row.Integer(kFirstSum + 2 * j + 1));
        }
        for (size_t j = 0; j < step.states.size(); ++j) {
          step.states[j] = static_cast<int32_t>(row.Integer(kFirstState + j));
        }
      }
    }
  }
}

DeviceHistory::Sample DeviceHistory::SampleOf(int32_t device) const {
  Sample sample;
  sample[kBusy] = sources_.scheduler.sharing().JobsOn(device) > 0 ? 100 : 0;
  const Ledger& ledger = sources_.pool.LedgerOf(device);
  const int64_t own_bytes = ledger.live() + ledger.cached();
  if (!sources_.device(device).card.has_value()) {
    sample[kMemory] = static_cast<double>(own_bytes);
    return sample;
  }
  const GpuReading& reading = sources_.readings.Of(device);
  if (reading.outside_bytes) {
    sample[kMemory] = static_cast<double>(own_bytes + *reading.outside_bytes);
  }
  sample[kUtilization] = reading.utilization_percent;
  sample[kTemperature] = reading.temperature_celsius;
  sample[kPower] = reading.power_watts;
  return sample;
}

void DeviceHistory::TakeSamples() {
  const int64_t now = SecondsSince1970();
  for (int32_t device = 0; device < std::ssize(devices_); ++device) {
    Step moment;
    moment.states[StateOf(sources_, device).kind] = 1;
    const Sample sample = SampleOf(device);
    for (size_t i = 0; i < kQuantities; ++i) {
      moment.sums[i] = sample[i].value_or(0);
      moment.counts[i] = sample[i].has_value() ? 1 : 0;
    }
    for (size_t i = 0; i < kResolutions.size(); ++i) {
      Series& series = devices_[device][i];
      const int64_t start = now - now % kResolutions[i].step_seconds;
      // The clock may have been set back.
      while (!series.empty() && series.back().start > start) series.pop_back();
      if (series.empty() || series.back().start < start) series.emplace_back().start = start;
      series.back().Add(moment);
      series.back().unstored = true;
      while (series.front().start < now - kResolutions[i].period_seconds) series.pop_front();
    }
  }
  if (std::abs(now - stored_at_) >= kHistoryStoreSeconds) Flush();
}

void DeviceHistory::Flush() {
  stored_at_ = SecondsSince1970();
  std::vector<Statement> statements;
  for (size_t i = 0; i < kResolutions.size(); ++i) {
    const auto [step_seconds, period_seconds] = kResolutions[i];
    statements.push_back({"DELETE FROM device_history WHERE step = ? AND start < ?",
                          {step_seconds, stored_at_ - period_seconds}});

    for (int32_t device = 0; device < std::ssize(devices_); ++device) {
      Series& series = devices_[device][i];
      for (auto step = series.rbegin(); step != series.rend() && step->unstored; ++step) {
        step->unstored = false;
        std::vector<SqlValue> values = {step_seconds, step->start, KeyOf(device)};
        for (size_t j = 0; j < kQuantities; ++j) {
          values.emplace_back(step->sums[j]);
          values.emplace_back(int64_t{step->counts[j]});
        }
        for (const int64_t count : step->states) values.emplace_back(count);
        statements.push_back(
            {"REPLACE INTO device_history VALUES "
             "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
             std::move(values)});
      }
    }
  }
  store_.Write(std::move(statements));
}

v1::DeviceHistory DeviceHistory::Describe(int32_t device, std::chrono::seconds period,
                                          int64_t max_steps) const {
  size_t level = 0;
  while (level + 1 < kResolutions.size() && kResolutions[level].period_seconds < period.count()) {
    ++level;
  }
  int64_t length = kResolutions[level].step_seconds;
  if (max_steps > 0) length *= DivideUp(DivideUp(period.count(), length), max_steps);
  std::vector<Step> steps(DivideUp(period.count(), length));
  const int64_t first = (SecondsSince1970() / length + 1 - std::ssize(steps)) * length;
  for (const Step& step : devices_[device][level]) {
    const int64_t index = (step.start - first) / length;
    if (step.start >= first && index < std::ssize(steps)) steps[index].Add(step);
  }

  v1::DeviceHistory message;
  message.set_device(sources_.device(device).name);
  message.mutable_start_time()->set_seconds(first);
  message.mutable_step()->set_seconds(length);
  for (const Step& step : steps) message.add_states(step.StateName());
  const std::array lists = {message.mutable_busy_percent(), message.mutable_utilization_percent(),
                            message.mutable_memory_used_bytes(),
                            message.mutable_temperature_celsius(), message.mutable_power_watts()};
  for (size_t i = 0; i < kQuantities; ++i) {
    if (std::ranges::all_of(steps, [i](const Step& step) { return step.counts[i] == 0; })) continue;
    for (const Step& step : steps) {
      // More digits would say nothing, and only make the JSON long.
      lists[i]->Add(step.counts[i] == 0 ? std::nan("")
                                        : std::round(10 * step.sums[i] / step.counts[i]) / 10);
    }
  }
  return message;
}

}  // namespace gpuyard::server
