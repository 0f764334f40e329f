#pragma once

#include "server/base/executor.h"
#include "server/protocol/samples.h"

namespace gpuyard::server {

// Judges a GPU by its Xids, its ECC errors and the driver's recovery action.
class CardErrors {
 public:
  // An Xid that calls for a reset is a fault for this long, and then the self-test decides. The
  // time doubles with each such Xid that comes within an hour of the last.
  static constexpr std::chrono::seconds kFirstXidPause{20};

  void Note(const GpuSample& sample, Clock::time_point now);
  // What has been noted so far is no longer a fault.
  void Excuse();

  // Empty if these errors leave it fit for work.
  std::string Fault(Clock::time_point now) const;
  int64_t xid_count() const { return xid_count_; }
  int32_t last_xid() const { return last_xid_; }

 private:
  void NoteXid(int32_t xid, bool driver_advises, Clock::time_point now);
  void NoteEccErrors(int64_t uncorrected, Clock::time_point now);

  int64_t xid_count_ = 0;
  int32_t last_xid_ = 0;
  int32_t faulting_xid_ = 0;
  std::optional<Clock::time_point> xid_pause_ends_;
  Clock::duration xid_pause_{};

  int64_t uncorrected_ = 0;
  int64_t excused_uncorrected_ = 0;
  std::optional<Clock::time_point> unexcused_since_;
  std::optional<Clock::time_point> last_contained_;

  std::string recovery_action_;
  std::string excused_action_;
};

}  // namespace gpuyard::server
