#include "server/monitor/driver_readings.h"

#include <algorithm>

#include "server/base/log.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kPeriod{1};
// How long a round waits for the other GPUs once one has answered.
constexpr std::chrono::milliseconds kStragglerPatience{500};
// After this, a GPU's last readings are no longer shown.
constexpr std::chrono::seconds kStaleAfter{2};
// The first round also waits for NVML to start.
constexpr std::chrono::seconds kFirstRoundPatience{5};
// After this, silence is a fault even if no other GPU shows that the driver works.
constexpr std::chrono::seconds kHungAfter{30};

}  // namespace

DriverReadings::DriverReadings(EventLoop& loop, const Inventory& inventory,
                               const std::filesystem::path& worker_program, WorkerCensus& census)
    : loop_(loop), census_(census) {
  std::vector<std::string> uuids;
  for (const DeviceInfo& device : inventory.devices) {
    if (!device.card.has_value() || device.card->uuid.empty()) continue;
    if (device.part == 0) uuids.push_back(device.card->uuid);
  }
  cards_.resize(uuids.size() + 1);
  for (size_t i = 0; i < uuids.size(); ++i) {
    cards_[i].uuid = uuids[i];
    cards_[i].reading.error = "the driver has yet to answer";
  }
  for (const DeviceInfo& device : inventory.devices) {
    const auto found = std::ranges::find(uuids, device.card ? device.card->uuid : "");
    Card& card = cards_[card_of_.emplace_back(found - uuids.begin())];
    ++card.parts;
    card.shares_memory = device.card.has_value() && device.card->shares_memory;
  }
  if (uuids.empty()) return;
  process_.emplace(loop, worker_program, uuids, [this](const GpuSample& it) { OnSample(it); });
}

int DriverReadings::Closeness(int32_t gpu, int32_t other) const {
  constexpr int kSameCard = 100;
  const Card& card = cards_[card_of_[gpu]];
  if (card_of_[gpu] == card_of_[other]) return card.uuid.empty() ? 0 : kSameCard;
  const auto found = card.closeness.find(card_of_[other]);
  return found == card.closeness.end() ? 0 : found->second;
}

void DriverReadings::Subscribe(std::function<void()> on_read) {
  subscribers_.push_back(std::move(on_read));
}

void DriverReadings::Refresh(Action on_read) {
  const uint64_t round = ++last_round_;
  const Clock::time_point now = loop_.Now();
  if (!process_.has_value()) return loop_.Post(std::move(on_read));
  while (!rounds_.empty() && rounds_.front().ended && now - rounds_.front().asked > kStaleAfter) {
    rounds_.pop_front();
  }
  rounds_.push_back({round, now, std::move(on_read)});
  for (Card& card : cards_) {
    if (!card.uuid.empty() && !card.unanswered_since.has_value()) card.unanswered_since = now;
  }
  process_->Ask(round);
  // When no GPU answered last time, there is little hope now.
  const bool all_slow = std::ranges::all_of(
      cards_, [](const Card& card) { return card.uuid.empty() || card.is_slow; });
  Clock::duration patience = all_slow ? kStragglerPatience : Clock::duration(kStaleAfter);
  if (last_answer_ == Clock::time_point() && !all_slow) patience = kFirstRoundPatience;
  loop_.PostAfter(patience, [this, round] { EndRounds(round); });
}

void DriverReadings::ExcuseErrors(int32_t gpu) {
  Card& card = cards_[card_of_[gpu]];
  card.errors.Excuse();
  if (std::exchange(card.fault_is_of_errors, false)) card.reading.fault.clear();
}

void DriverReadings::Start(Action on_first) {
  loop_.PostAfter(kPeriod, [this] { Start([] {}); });
  Refresh([this, on_first = std::move(on_first)]() mutable {
    for (const std::function<void()>& on_read : subscribers_) on_read();
    on_first();
  });
}

void DriverReadings::OnSample(const GpuSample& sample) {
  Card& card = cards_.at(sample.card);
  last_answer_ = loop_.Now();
  card.answered = sample.round;
  for (const SampledLink& link : sample.links) {
    card.closeness[link.card] = cards_.at(link.card).closeness[sample.card] = link.closeness;
  }
  int32_t logged = card.errors.last_xid();
  for (const int32_t xid : sample.new_xids.value_or(std::vector<int32_t>())) {
    if (std::exchange(logged, xid) == xid) continue;
    LogWarning("the driver reported an Xid error", {{"gpu", card.uuid}, {"xid", xid}});
  }
  card.errors.Note(sample, last_answer_);
  const auto round = std::ranges::find(rounds_, sample.round, &Round::number);
  if (round == rounds_.end()) return;  // It took so long that it is stale already.
  card.is_slow = card.is_slow && last_answer_ - round->asked > kStragglerPatience;
  card.unanswered_since.reset();
  if (round + 1 != rounds_.end()) card.unanswered_since = round[1].asked;
  Record(card, sample, round->asked);
  if (!std::exchange(round->has_answer, true)) {
    loop_.PostAfter(kStragglerPatience, [this, last = sample.round] { EndRounds(last); });
  }
  EndAnsweredRounds();
}

void DriverReadings::Record(Card& card, GpuSample sample, Clock::time_point asked) {
  GpuReading reading{.error = sample.error,
                     .fault = sample.broken ? sample.error : "",
                     .driver_mismatch = sample.driver_mismatch,
                     .utilization_percent = sample.utilization_percent,
                     .temperature_celsius = sample.temperature_celsius,
                     .power_watts = sample.power_watts,
                     .power_limit_watts = sample.power_limit_watts,
                     .ecc_corrected = sample.ecc_corrected,
                     .ecc_uncorrected = sample.ecc_uncorrected,
                     .speed = sample.speed};
  if (sample.new_xids.has_value()) reading.xid_count = 0;
  // That figure includes the other compute instances' processes.
  if (card.shares_memory) sample.used_bytes.reset();
  census_.Classify(card.uuid, sample, asked, reading);
  if (reading.outside_bytes.has_value()) *reading.outside_bytes /= card.parts;
  Publish(card, std::move(reading));
}

void DriverReadings::Publish(Card& card, GpuReading reading) {
  if (card.errors.xid_count() > 0) reading.xid_count = card.errors.xid_count();
  reading.last_xid = card.errors.last_xid();
  std::string of_errors = card.errors.Fault(loop_.Now());
  card.fault_is_of_errors = !of_errors.empty() && (reading.fault.empty() || reading.fault_may_pass);
  if (card.fault_is_of_errors) {
    reading.fault = std::move(of_errors);
    reading.fault_may_pass = false;
  }
  if (!reading.fault.empty() && reading.fault != card.reading.fault) {
    LogWarning("a GPU is faulty", {{"gpu", card.uuid}, {"cause", reading.fault}});
  } else if (!reading.error.empty() && reading.error != card.reading.error) {
    LogInfo("a GPU gives no readings", {{"gpu", card.uuid}, {"cause", reading.error}});
  }
  card.reading = std::move(reading);
}

void DriverReadings::EndAnsweredRounds() {
  std::optional<uint64_t> answered;
  for (const Card& card : cards_) {
    if (card.uuid.empty() || card.is_slow) continue;
    answered = std::min(answered.value_or(card.answered), card.answered);
  }
  if (answered.has_value()) EndRounds(*answered);
}

void DriverReadings::EndRounds(uint64_t last) {
  for (Round& round : rounds_) {
    if (round.number > last || std::exchange(round.ended, true)) continue;
    for (Card& card : cards_) card.is_slow = card.is_slow || card.answered < round.number;
    loop_.Post(std::move(round.on_read));
  }
  ForgetStale();
}

void DriverReadings::ForgetStale() {
  const Clock::time_point now = loop_.Now();
  for (Card& card : cards_) {
    if (!card.unanswered_since.has_value() || now - *card.unanswered_since < kStaleAfter) continue;
    GpuReading reading{.error = process_->trouble(),
                       .fault = card.reading.fault,
                       .fault_may_pass = card.reading.fault_may_pass};
    if (reading.error.empty()) {
      reading.error = "the driver does not answer";
      const bool others_answer = last_answer_ - *card.unanswered_since > kPeriod;
      const bool hung = now - *card.unanswered_since > kHungAfter;
      if ((others_answer || hung) && (reading.fault.empty() || reading.fault_may_pass)) {
        reading.fault = reading.error;
        reading.fault_may_pass = !hung;
      }
    }
    Publish(card, std::move(reading));
  }
}

}  // namespace gpuyard::server
