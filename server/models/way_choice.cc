#include "server/models/way_choice.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <span>

#include "common/text.h"

namespace gpuyard::server {
namespace {

// A way's first call makes its replica, and the second is planned around that replica.
constexpr size_t kColdCalls = 2;
constexpr size_t kTimedCalls = 5;
constexpr size_t kMostKindsOfCall = 64;
// The first trial waits until calls have taken this many times what a replica costs. Each later one
// waits much longer, so trials take an ever smaller share of the time.
constexpr double kUseBeforeTrial = 2;
constexpr double kPatienceGrowth = 32;
// The other way must be this much faster, so that noise does not move the model back and forth.
constexpr double kWorthSwitching = 1.08;
constexpr double kClearlySlower = 2;
constexpr std::chrono::seconds kTrialPatience{30};

double MedianOf(std::span<const double> times) {
  std::vector<double> sorted(times.begin(), times.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

std::string_view WayText(bool whole) { return whole ? "whole, in ONNX Runtime" : "op by op"; }
std::string_view ShortWayText(bool whole) { return whole ? "whole" : "op by op"; }

}  // namespace

ModelRun WayChoice::Next(Call call, double load_seconds, Clock::time_point now) {
  if (!final_ && !in_trial() && seconds_used_ >= patience_ * kUseBeforeTrial * load_seconds) {
    const auto recent = recent_.find(call.key);
    if (recent != recent_.end() && recent->second.size() == kColdCalls + kTimedCalls) {
      trial_ = Trial{call.key, MedianOf(std::span(recent->second).last(kTimedCalls))};
    }
  }
  if (!trial_.has_value() || trial_->key != call.key) return run_;
  trial_->last_call = now;
  return {!run_.whole, absl::StrCat(WayText(!run_.whole), ", to measure whether that is faster")};
}

void WayChoice::Measured(Call call, bool whole, double seconds) {
  has_split_ = has_split_ || !whole;
  if (whole == run_.whole) {
    seconds_used_ += seconds;
    if (recent_.size() == kMostKindsOfCall && !recent_.contains(call.key)) recent_.clear();
    std::vector<double>& times = recent_[call.key];
    if (times.size() == kColdCalls + kTimedCalls) times.erase(times.begin());
    times.push_back(seconds / call.size);
    return;
  }
  if (!trial_.has_value() || trial_->key != call.key) return;
  trial_->times.push_back(seconds / call.size);
  if (trial_->times.size() < kColdCalls + 2) return;
  const auto warm = std::span(trial_->times).subspan(kColdCalls);
  const double ratio = MedianOf(warm) / trial_->rival;
  if (warm.size() < kTimedCalls && ratio < kClearlySlower) return;
  const bool switches = ratio * kWorthSwitching < 1;
  if (switches) {
    run_.whole = whole;
    recent_.clear();
  }
  run_.reason =
      absl::StrFormat("%s, as %s was measured to take %.2f times as long", WayText(run_.whole),
                      ShortWayText(!run_.whole), switches ? 1 / ratio : ratio);
  EndTrial();
}

void WayChoice::RuleOut(bool whole, std::string_view cause) {
  if (std::exchange(final_, true)) return;
  run_ = {!whole, absl::StrCat(WayText(!whole), ", as a call failed ", ShortWayText(whole), " (",
                               Abbreviate(cause, 160), ")")};
  EndTrial();
}

void WayChoice::Expire(Clock::time_point now) {
  if (trial_.has_value() && now - trial_->last_call > kTrialPatience) EndTrial();
}

void WayChoice::EndTrial() {
  trial_.reset();
  seconds_used_ = 0;
  patience_ *= kPatienceGrowth;
}

}  // namespace gpuyard::server
