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

// The dynamic loader's exit status.
constexpr int kMissingLibrary = 127;

struct Printed {
  std::string text;
  std::optional<ProcessEnding> ending;  // Empty if it hung.
};

absl::StatusOr<Printed> RunToEnd(ProcessSpec spec) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const UniqueFd output(ends[0]);
  UniqueFd child_end(ends[1]);
  spec.descriptors[STDOUT_FILENO] = child_end.get();
  ASSIGN_OR_RETURN(const pid_t pid, Spawn(spec));
  child_end = {};

  std::string text;
  while (true) {
    pollfd readable{.fd = output.get(), .events = POLLIN};
    if (poll(&readable, 1, kPatienceSeconds * 1000) == 0) {
      kill(pid, SIGKILL);
      std::thread(Reap, pid).detach();  // A process stuck in the driver may never end.
      return Printed();
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = read(output.get(), buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) text.append(buffer.data(), count);
  }
  return Printed{std::move(text), Reap(pid)};
}

}  // namespace

absl::StatusOr<ProbeReport> Probe(const std::filesystem::path& worker_program,
                                  const ProbeOptions& options) {
  ProcessSpec spec{.arguments = {worker_program, "--probe"}};
  if (!options.keep_mask) spec.environment["CUDA_VISIBLE_DEVICES"] = std::nullopt;
  if (std::getenv("CUDA_DEVICE_ORDER") == nullptr) {
    spec.environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  ASSIGN_OR_RETURN(const Printed printed, RunToEnd(std::move(spec)));
  if (!printed.ending.has_value()) {
    return ProbeReport{.cuda_error = absl::StrCat("the NVIDIA driver did not answer within ",
                                                  kPatienceSeconds, " s")};
  }
  absl::StatusOr<ProbeReport> report = DecodeProbeReport(printed.text);
  if (report.ok()) return report;
  if (printed.ending->exit_status == kMissingLibrary) {
    return absl::FailedPreconditionError(
        absl::StrCat(worker_program.string(), " could not load its libraries"));
  }
  return ProbeReport{.cuda_error =
                         absl::StrCat("the process that looks for GPUs ", printed.ending->text)};
}

std::vector<std::string> ProbeOnnxRuntime(const std::filesystem::path& worker_program,
                                          const Inventory& inventory) {
  std::vector<std::string> obstacles(inventory.devices.size());
  const absl::StatusOr<Printed> printed = RunToEnd({.arguments = {worker_program, "--probe"}});
  const ProcessEnding hung{.text = "hung"};
  const ProcessEnding ending = printed.ok() ? printed->ending.value_or(hung) : ProcessEnding();
  for (size_t i = 0; i < obstacles.size(); ++i) {
    if (!printed.ok() || ending.exit_status == kMissingLibrary) {
      obstacles[i] =
          absl::StrCat(worker_program.filename().string(), " or ONNX Runtime is not installed");
    } else if (inventory.devices[i].card.has_value()) {
      obstacles[i] =
          ending.exit_status == 0
              ? printed->text
              : absl::StrCat("the process that tried ONNX Runtime's CUDA provider ", ending.text);
    }
  }
  return obstacles;
}

}  // namespace gpuyard::server
