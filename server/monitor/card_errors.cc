#include "server/monitor/card_errors.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "server/monitor/xids.h"

namespace gpuyard::server {
namespace {

constexpr std::chrono::hours kLongestXidPause{1};
// An uncorrected ECC error that harmed only one program.
constexpr int32_t kContainedErrorXid = 94;
// That Xid and the rise in the count of errors are seen at most this far apart.
constexpr std::chrono::seconds kSameError{5};

}  // namespace

void CardErrors::Note(const GpuSample& sample, Clock::time_point now) {
  for (const int32_t xid : sample.new_xids.value_or(std::vector<int32_t>())) {
    NoteXid(xid, sample.recovery_action.has_value(), now);
  }
  if (sample.ecc_uncorrected.has_value()) NoteEccErrors(*sample.ecc_uncorrected, now);
  recovery_action_ = sample.recovery_action.value_or(recovery_action_);
  if (recovery_action_.empty()) excused_action_.clear();
}

void CardErrors::NoteXid(int32_t xid, bool driver_advises, Clock::time_point now) {
  ++xid_count_;
  last_xid_ = xid;
  if (xid == kContainedErrorXid) last_contained_ = now;
  const XidAction action = ActionForXid(xid);
  if (action != XidAction::kResetGpu && (action != XidAction::kAskDriver || driver_advises)) return;
  // Errors come in bursts, of which the first is the cause.
  if (xid_pause_ends_ <= now) {
    faulting_xid_ = xid;
    xid_pause_ = xid_pause_ends_ > now - kLongestXidPause
                     ? std::min<Clock::duration>(2 * xid_pause_, kLongestXidPause)
                     : kFirstXidPause;
  }
  xid_pause_ends_ = now + xid_pause_;
}

void CardErrors::NoteEccErrors(int64_t uncorrected, Clock::time_point now) {
  uncorrected_ = uncorrected;
  if (uncorrected > excused_uncorrected_) {
    unexcused_since_ = unexcused_since_.value_or(now);
    const bool contained = last_contained_ > now - kSameError &&
                           now - *unexcused_since_ < kSameError && xid_pause_ends_ <= now;
    if (!contained) return;
  }
  // A reset sets the count back to 0.
  excused_uncorrected_ = uncorrected;
  unexcused_since_.reset();
}

void CardErrors::Excuse() {
  xid_pause_ends_.reset();
  excused_uncorrected_ = uncorrected_;
  unexcused_since_.reset();
  excused_action_ = recovery_action_;
}

std::string CardErrors::Fault(Clock::time_point now) const {
  if (xid_pause_ends_ > now) return absl::StrCat("the driver reported Xid ", faulting_xid_);
  if (recovery_action_ != excused_action_) {
    return absl::StrCat("the driver says that it needs ", recovery_action_);
  }
  return uncorrected_ > excused_uncorrected_ ? "its memory has had uncorrected ECC errors" : "";
}

}  // namespace gpuyard::server
