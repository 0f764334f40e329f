#include "server/leases/wording.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include "common/date_text.h"
#include "gpuyard/errors.h"
#include "server/leases/privacy.h"
#include "server/leases/snapshot.h"

namespace gpuyard::server {

std::string LengthText(Clock::duration length) {
  const absl::Duration unit =
      length < std::chrono::minutes(1) ? absl::Milliseconds(1) : absl::Seconds(1);
  return absl::FormatDuration(absl::Ceil(absl::FromChrono(length), unit));
}

std::string WallTimeText(WallTime time) { return DateTimeText(absl::FromChrono(time)); }

std::string GpuCountText(int64_t gpus) {
  return absl::StrCat(static_cast<double>(gpus) / kWholeGpu, gpus == kWholeGpu ? " GPU" : " GPUs");
}

std::string SeenProcessText(const SeenProcess& process) {
  // A process chooses its name, which need not even be UTF-8.
  return absl::StrCat(ProgramName(absl::CHexEscape(process.name)), " (pid ", process.key.pid, ")");
}

std::string ProcessText(const GpuProcess& process) {
  if (process.command.empty()) return absl::StrCat("pid ", process.pid);
  return absl::StrCat(process.command, " (pid ", process.pid, ", ", process.user, ")");
}

absl::Status HolderGone(int32_t pid) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "HOLDER_GONE",
                   absl::StrCat("process ", pid, ", which was to hold the lease, has ended"));
}

absl::Status NotStored(const absl::Status& cause) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "STATE_NOT_STORED",
                   absl::StrCat("the server could not store it: ", cause.message()));
}

}  // namespace gpuyard::server
