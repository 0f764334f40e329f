#include "server/monitor/waste_findings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

namespace gpuyard::server {
namespace {

// A lease's notice that the admin should hear of too.
struct WasteKind {
  std::string_view notice;
  const char* code;
  const char* fix;
};

constexpr auto kWasteKinds = std::to_array<WasteKind>({
    {LeaseNotice::kIdleGpu, "leased_but_idle",
     "Check that the program is a CUDA build and puts its work on the GPU."},
    {LeaseNotice::kForgotten, "forgotten_lease",
     "Ask its owner to shut the program down. The server's --stop-forgotten has `lease run` do "
     "so."},
    {LeaseNotice::kShareOverrun, "share_overrun",
     "Ask its owner for a larger --memory, or to cap the program's memory. The server's "
     "--stop-overrun has `lease run` stop such programs."},
    {LeaseNotice::kIdleWhileWaiting, "idle_while_waiting",
     "Ask its owner to end it. The server's --stop-idle-while-waiting has `lease run` do so."},
});

// Graph jobs wait in the scheduler, where the leases' own watch does not see them.
void FindJobsBehindIdleLeases(const StatusSources& sources, std::vector<Finding>& findings) {
  constexpr std::chrono::seconds kLeastIdleTime{5};
  std::map<int32_t, int> waiting;
  for (const JobRecord& job : sources.scheduler.ActiveJobs()) {
    if (job.state != JobRecord::State::kWaiting) continue;
    for (const int32_t device : job.devices) ++waiting[device];
  }
  for (const auto& [gpu, count] : waiting) {
    if (!sources.device(gpu).is_gpu) continue;
    for (const Lease* lease : sources.leases.LeasesOn(gpu)) {
      if (!lease->wish.exclusive() || lease->idle_for < kLeastIdleTime) continue;
      findings.push_back(
          {"idle_while_waiting", Finding::kWarning, sources.device(gpu).name,
           absl::StrCat("lease ", lease->id, " of ", lease->owner, " leaves it idle while ", count,
                        count == 1 ? " job waits" : " jobs wait", " for it"),
           "Ask its owner to end the lease, or pin the jobs to another GPU."});
    }
  }
}

}  // namespace

void FindWastedGpus(const StatusSources& sources, std::vector<Finding>& findings) {
  for (const Lease* lease : sources.leases.List()) {
    for (const LeaseNotice& notice : lease->notices) {
      const auto kind = std::ranges::find(kWasteKinds, notice.kind, &WasteKind::notice);
      if (kind == kWasteKinds.end()) continue;
      findings.push_back(
          {kind->code, Finding::kWarning, notice.gpu < 0 ? "" : sources.device(notice.gpu).name,
           absl::StrCat("lease ", lease->id, " of ", lease->owner, ": ", notice.message),
           absl::StrCat(kind->fix, " `gpuyard lease release ", lease->id,
                        "` ends the lease, but not its processes.")});
    }
  }
  FindJobsBehindIdleLeases(sources, findings);
  for (int32_t gpu = 0; gpu < sources.gpu_count(); ++gpu) {
    if (sources.device(gpu).part != 0) continue;
    const std::string cause = sources.leases.WhyIdle(gpu);
    if (cause.empty() || StateOf(sources, gpu).kind != DeviceState::kIdle) continue;
    findings.push_back(
        {"idle_while_waiting", Finding::kWarning, sources.device(gpu).name,
         absl::StrCat("it is idle while leases wait: ", cause),
         "`gpuyard lease list` says what each request waits for. One with a short --for can use a "
         "GPU that is kept for a later start, and an admin can raise a limit."});
  }
}

}  // namespace gpuyard::server
