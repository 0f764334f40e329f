// Runs the reference programs, the ops and benchmarks on this machine's GPUs, through a private
// server, and prints a table. Its one argument is the size of program B's matrices.

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>

#include "common/status_macros.h"
#include "tests/gpu_check/check.h"

namespace gpuyard {
namespace {

absl::StatusOr<DeviceList> ListGpus() {
  ASSIGN_OR_RETURN(const Pool pool, Pool::Local());
  return pool.Devices("GPU");
}

absl::Status CheckGpus(int64_t size) {
  ASSIGN_OR_RETURN(const DeviceList gpus, ListGpus());
  std::cout << gpus << "\n";
  const auto count = std::ranges::count(gpus.devices, "idle", &Device::state);
  if (count == 0) return absl::FailedPreconditionError("there is no usable GPU");
  const Device& card = gpus.devices[0];
  const bool is_real = !card.model.starts_with("Stand-in");
  std::cout << absl::StrFormat("%s, N = %d%s\n", card.model, size,
                               is_real ? "" : "; not a real GPU, so no figures are shown");
  const std::vector<std::vector<Check>> parts = {ReferenceProgramChecks(size), OpFamilyChecks(),
                                                 SpeedChecks(card, size)};

  // A single card is split in two, so that the paths between GPUs still run.
  ASSIGN_OR_RETURN(const Pool pool, Pool::Local({.split_gpus = count == 1 ? 2 : 1}));
  bool passed = true;
  for (const std::vector<Check>& checks : parts) {
    for (const Check& check : checks) {
      const absl::StatusOr<std::string> figures = check.run(pool);
      passed = passed && figures.ok();
      std::string detail(figures.status().message());
      if (figures.ok() && is_real) detail = *figures;
      std::cout << absl::StrFormat("%-32s %-6s %s\n", check.name, figures.ok() ? "ok" : "FAILED",
                                   detail)
                << std::flush;
    }
  }
  return passed ? absl::OkStatus() : absl::InternalError("a check failed");
}

}  // namespace
}  // namespace gpuyard

int main(int argc, char** argv) {
  int64_t size = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &size) || size < 1) {
    std::cerr << "usage: gpu_check SIZE\n";
    return 2;
  }
  const absl::Status status = gpuyard::CheckGpus(size);
  if (!status.ok()) std::cerr << "gpu_check: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
