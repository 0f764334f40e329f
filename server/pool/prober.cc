#include "server/pool/prober.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "server/pool/spawn.h"
#include "server/protocol/wire.h"

namespace gpuyard::server {
namespace {

// Without persistence mode, a driver takes several seconds to wake each GPU.
constexpr int kPatienceSeconds = 60;

// The dynamic loader's status for a missing library.
bool NeverRan(std::string_view ending) { return ending == "exited with status 127"; }

}  // namespace

absl::StatusOr<ProbeReport> Probe(const std::filesystem::path& worker_program,
                                  const ProbeOptions& options) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const UniqueFd output(ends[0]);
  UniqueFd child_end(ends[1]);
  ProcessSpec spec{.arguments = {worker_program, "--probe"},
                   .descriptors = {{STDOUT_FILENO, child_end.get()}}};
  if (!options.keep_mask) spec.environment["CUDA_VISIBLE_DEVICES"] = std::nullopt;
  if (std::getenv("CUDA_DEVICE_ORDER") == nullptr) {
    spec.environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  ASSIGN_OR_RETURN(const pid_t pid, Spawn(spec));
  child_end = {};

  std::string text;
  while (true) {
    pollfd readable{.fd = output.get(), .events = POLLIN};
    if (poll(&readable, 1, kPatienceSeconds * 1000) == 0) {
      kill(pid, SIGKILL);
      std::thread(Reap, pid).detach();  // A process stuck in the driver may never end.
      return ProbeReport{.cuda_error = absl::StrCat("the NVIDIA driver did not answer within ",
                                                    kPatienceSeconds, " s")};
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = read(output.get(), buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) text.append(buffer.data(), count);
  }
  const std::string ending = Reap(pid);
  absl::StatusOr<ProbeReport> report = DecodeProbeReport(text);
  if (report.ok()) return report;
  if (NeverRan(ending)) {
    return absl::FailedPreconditionError(
        absl::StrCat(worker_program.string(), " could not load its libraries"));
  }
  return ProbeReport{.cuda_error = absl::StrCat("the process that looks for GPUs ", ending)};
}

}  // namespace gpuyard::server
