#include "server/pool/prober.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <poll.h>

#include <algorithm>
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
                                  const std::optional<std::string>& mask) {
  ProcessSpec spec{.arguments = {worker_program, "--probe"}};
  spec.environment["CUDA_VISIBLE_DEVICES"] = mask;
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

std::vector<std::string> ProbeDefaultOrder(const std::filesystem::path& worker_program) {
  ProcessSpec spec{.arguments = {worker_program, "--list-gpus"}};
  spec.environment["CUDA_VISIBLE_DEVICES"] = std::nullopt;
  spec.environment["CUDA_DEVICE_ORDER"] = std::nullopt;
  const absl::StatusOr<Printed> printed = RunToEnd(std::move(spec));
  if (!printed.ok() || !printed->ending || printed->ending->exit_status != 0) return {};
  return absl::StrSplit(printed->text, '\n', absl::SkipEmpty());
}

std::vector<std::string> ProbeOnnxRuntime(const std::filesystem::path& worker_program,
                                          const Inventory& inventory) {
  ProcessSpec spec{.arguments = {worker_program, "--probe"}};
  for (const DeviceInfo& device : inventory.devices) {
    if (!device.card.has_value()) break;
    spec.arguments.push_back(
        absl::StrCat(10 * device.card->compute_major + device.card->compute_minor));
  }
  const size_t cards = spec.arguments.size() - 2;
  const absl::StatusOr<Printed> printed = RunToEnd(std::move(spec));
  const ProcessEnding hung{.text = "hung"};
  const ProcessEnding ending = printed.ok() ? printed->ending.value_or(hung) : ProcessEnding();
  std::vector<std::string> obstacles(inventory.devices.size());
  if (!printed.ok() || ending.exit_status == kMissingLibrary) {
    std::ranges::fill(obstacles, absl::StrCat(worker_program.filename().string(),
                                              " or ONNX Runtime is not installed"));
    return obstacles;
  }
  const std::vector<std::string> lines = absl::StrSplit(printed->text, '\n');
  for (size_t i = 0; i < cards; ++i) {
    if (inventory.devices[i].card->one_process_only) {
      obstacles[i] =
          "the GPU's compute mode is EXCLUSIVE_PROCESS, and ONNX Runtime needs a process of its "
          "own";
    } else if (ending.exit_status == 0 && i < lines.size()) {
      obstacles[i] = lines[i];
    } else {
      obstacles[i] =
          absl::StrCat("the process that tried ONNX Runtime's CUDA provider ", ending.text);
    }
  }
  return obstacles;
}

}  // namespace gpuyard::server
