#include "server/monitor/findings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

#include "common/text.h"
#include "server/leases/wording.h"
#include "server/monitor/disk_findings.h"
#include "server/monitor/speed_findings.h"
#include "server/monitor/waste_findings.h"

namespace gpuyard::server {
namespace {

using Findings = std::vector<Finding>;

constexpr std::chrono::hours kFallbackWindow{1};

struct Remedy {
  std::string_view reason;
  const char* fix;
};

// By the reasons that the probe and the inventory give. GPUs are found only at start-up.
constexpr auto kRemedies = std::to_array<Remedy>({
    {"HIDDEN_BY_ENVIRONMENT",
     "Unset or correct CUDA_VISIBLE_DEVICES where gpuyard-server starts, and restart it."},
    {"HIDDEN_BY_FLAG", "Remove or correct gpuyard-server's --gpus, and restart it."},
    {"DRIVER_MISSING",
     "Install NVIDIA's driver, 525 or later, and restart gpuyard-server. Start a container with "
     "its GPUs, as by `docker run --gpus all`."},
    {"DRIVER_MISMATCH",
     "The driver's libraries and its kernel module differ, as they do after an upgrade. Reboot, "
     "or reload the nvidia modules and restart gpuyard-server."},
    {"DRIVER_TOO_OLD", "Install NVIDIA's driver, 525 or later, and restart gpuyard-server."},
    {"DRIVER_FAILED",
     "See what `nvidia-smi` and `dmesg` say. Reload the nvidia modules or reboot, and restart "
     "gpuyard-server."},
    {"NO_GPU",
     "Check that `nvidia-smi` lists the GPUs and that this user may open /dev/nvidia*, and "
     "restart gpuyard-server."},
    {"LIBRARY_MISSING",
     "Install cuBLAS and NVRTC of a CUDA version that the driver runs (13 needs driver 580), or "
     "set GPUYARD_CUDA_LIBRARY_DIR to their folder, and restart gpuyard-server."},
    {"GPU_TOO_OLD",
     "Install CUDA 12's cuBLAS and NVRTC, which serve compute capability 5.0 and later where "
     "CUDA 13 needs 7.5, or leave this GPU out with --gpus. Then restart gpuyard-server."},
    {"GPU_TOO_NEW", "Install a later CUDA's cuBLAS and NVRTC, and restart gpuyard-server."},
    {"COMPUTE_PROHIBITED", "Run `nvidia-smi --compute-mode=DEFAULT`, and restart gpuyard-server."},
    {"LOCK_FAILED",
     "Set GPUYARD_LOCK_DIR to a folder that every server here can write, and restart "
     "gpuyard-server."},
    {"OWNED_ELSEWHERE",
     "Use the server that has it, or stop that one and restart this gpuyard-server."},
    {"MIG_EMPTY",
     "Create instances with `nvidia-smi mig -cgi PROFILE -C`, or turn MIG off with `nvidia-smi "
     "-mig 0`. Then restart gpuyard-server."},
    {"GPU_FAULTY",
     "See what `dmesg` says. Stop gpuyard-server and reset the GPU (`nvidia-smi --gpu-reset`), or "
     "reboot. To have it tested as it is, run `gpuyard undrain`. If the fault comes back, drain "
     "the GPU and have it replaced."},
});

Finding Remedied(std::string_view reason, Finding::Severity severity, std::string device,
                 std::string message) {
  const auto found = std::ranges::find(kRemedies, reason, &Remedy::reason);
  const Remedy& remedy = found == kRemedies.end() ? kRemedies.back() : *found;
  return {absl::AsciiStrToLower(remedy.reason), severity, std::move(device), std::move(message),
          remedy.fix};
}

void FindMissingGpus(const Inventory& inventory, Findings& findings) {
  // Some GPUs may be left out on purpose, and one who emulates GPUs expects no real ones.
  const Finding::Severity severity =
      inventory.no_gpu_cause.empty() ? Finding::kWarning : Finding::kError;
  for (const Inventory::Absence& absence : inventory.absences) {
    findings.push_back(Remedied(absence.reason, severity, "", absence.message));
  }
}

void FindFaults(const StatusSources& sources, Findings& findings) {
  std::map<std::string, std::vector<int32_t>> unread;
  for (const int32_t gpu : sources.Cards()) {
    const DeviceInfo& device = sources.device(gpu);
    const GpuReading& reading = sources.readings.Of(gpu);
    if (device.leases_only()) {
      findings.push_back(Remedied(device.card->fault_reason, Finding::kWarning, device.name,
                                  "it can be leased, but runs no jobs: " + device.fault));
    } else if (!device.fault.empty()) {
      findings.push_back(
          Remedied(device.card->fault_reason, Finding::kError, device.name, device.fault));
    }
    if (!reading.fault.empty()) {
      findings.push_back(Remedied("GPU_FAULTY", Finding::kError, device.name, reading.fault));
    } else if (!reading.error.empty()) {
      unread[reading.error].push_back(gpu);
    } else if (reading.xid_count > 0 && sources.scheduler.health().FaultOf(gpu).empty()) {
      findings.push_back(
          {"program_faults", Finding::kNote, device.name,
           absl::StrCat("it has had errors that leave it fit for work (Xid errors: ",
                        *reading.xid_count, ", the last being Xid ", reading.last_xid, ")"),
           "`dmesg` names the programs; try them under compute-sanitizer. NVIDIA's Xid catalog "
           "explains each number."});
    }
  }
  for (int32_t gpu = 0; gpu < sources.gpu_count(); ++gpu) {
    // A test takes seconds, and a node's health check must not fail for that.
    if (!sources.scheduler.health().IsQuarantined(gpu)) continue;
    if (!sources.readings.Of(gpu).fault.empty()) continue;  // It has been named above.
    findings.push_back(Remedied("GPU_FAULTY", Finding::kError, sources.device(gpu).name,
                                sources.scheduler.health().FaultOf(gpu)));
  }
  for (const auto& [error, gpus] : unread) {
    const std::string device = gpus.size() == 1 ? sources.device(gpus[0]).name : "";
    if (sources.readings.Of(gpus[0]).driver_mismatch) {
      findings.push_back(Remedied("DRIVER_MISMATCH", Finding::kError, device, error));
      continue;
    }
    findings.push_back(
        {"no_readings", Finding::kWarning, device,
         absl::StrCat("load, errors and outside programs cannot be seen: ", error),
         "Check that `nvidia-smi` works for the server's user. A container needs `utility` in "
         "NVIDIA_DRIVER_CAPABILITIES."});
  }
}

void FindFallbacks(const JobHistory& history, Clock::time_point now, Findings& findings) {
  int count = 0;
  const JobRecord* last = nullptr;
  for (const JobRecord* job : history.Jobs()) {
    const Clock::time_point end = job->arrival + FromSeconds(job->wait_seconds + job->run_seconds);
    if (job->fallback_cause.empty() || now - end > kFallbackWindow) continue;
    ++count;
    if (last == nullptr || job->id > last->id) last = job;
  }
  if (last == nullptr) return;
  findings.push_back(
      {"cpu_fallback", Finding::kWarning, "",
       absl::StrCat("heavy work of ", count, count == 1 ? " job" : " jobs",
                    " fell to the CPU in the last hour. The latest was ", last->owner,
                    "'s: ", last->fallback_cause),
       "Remove that cause; `gpuyard jobs` lists the jobs. With the device hint \"gpu\" such work "
       "waits or fails instead."});
}

void FindUnavailableGpus(const StatusSources& sources, Findings& findings) {
  for (const int32_t gpu : sources.Cards()) {
    for (const GpuProcess& process : UnleasedProcesses(sources, gpu)) {
      const std::string memory =
          process.memory_bytes ? absl::StrCat(", holding ", BytesText(*process.memory_bytes)) : "";
      findings.push_back({"unleased_use", Finding::kWarning, sources.device(gpu).name,
                          absl::StrCat(ProcessText(process), " uses it without a lease", memory),
                          "Ask its user to start it with `gpuyard lease run -- COMMAND`. Until it "
                          "ends, leases pass this GPU over."});
    }
  }
  for (int32_t gpu = 0; gpu < sources.gpu_count(); ++gpu) {
    const std::string cause = sources.leases.DrainCause(gpu);
    if (cause.empty()) continue;
    const std::string& name = sources.device(gpu).name;
    findings.push_back({"drained", Finding::kNote, name, absl::StrCat("it was ", cause),
                        absl::StrCat("When it is fit, run `gpuyard undrain ", name, "`.")});
  }
}

void FindBrokenLimits(const StatusSources& sources, Findings& findings) {
  const std::string error = sources.leases.LimitsError();
  if (error.empty()) return;
  findings.push_back({"limits_not_read", Finding::kWarning, "",
                      absl::StrCat("the earlier limits stay in force: ", error),
                      "Mend the limits file, since the server would not start with it."});
}

}  // namespace

std::vector<Finding> Diagnose(const Monitor& monitor, Clock::time_point now) {
  Findings findings;
  FindMissingGpus(monitor.sources.pool.inventory(), findings);
  FindFaults(monitor.sources, findings);
  FindFallbacks(monitor.history, now, findings);
  FindWastedGpus(monitor.sources, findings);
  FindUnavailableGpus(monitor.sources, findings);
  FindBrokenLimits(monitor.sources, findings);
  FindSlowGpus(monitor, findings);
  FindFullDisks(monitor.detached_jobs, monitor.tensor_disk, monitor.model_disk, findings);
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  return findings;
}

}  // namespace gpuyard::server
