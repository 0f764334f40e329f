#include "client/cpp/gpu_numbers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "client/cpp/connection.h"
#include "common/gpu_device_files.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

absl::Status NoGpuNumbers(std::string_view message) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "NO_GPU_NUMBERS", message);
}

std::optional<int32_t> NumberOf(const v1::GpuNumber& gpu, GpuNumbers::Order order) {
  if (order == GpuNumbers::Order::kPci) return gpu.pci_order();
  return gpu.has_default_order() ? std::optional(gpu.default_order()) : std::nullopt;
}

}  // namespace

absl::StatusOr<GpuNumbers> GpuNumbers::Fetch(Connection& node, const Call& call, bool for_here) {
  GpuNumbers numbers;
  RETURN_IF_ERROR(node.Send(call, v1::GetGpuNumbersRequest(), &numbers.table_));
  const std::vector<int32_t> own = GpuDeviceFiles();
  const auto& servers = numbers.table_.device_files();
  if (!for_here || std::ranges::equal(own, servers)) return numbers;
  return NoGpuNumbers(absl::StrCat(
      "the server's GPU numbers would be wrong here: this process may open /dev/nvidia[",
      absl::StrJoin(own, ","), "], and the server /dev/nvidia[", absl::StrJoin(servers, ","),
      "], as happens in a container or a Slurm job; use UUIDs, or give both the same GPUs"));
}

GpuNumbers::Order GpuNumbers::OwnOrder() {
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  return order != nullptr && std::string_view(order) == "PCI_BUS_ID" ? Order::kPci
                                                                     : Order::kDefault;
}

absl::StatusOr<std::string> GpuNumbers::Mask(std::span<const std::string> uuids,
                                             Order order) const {
  std::vector<int32_t> numbers;
  for (const std::string& uuid : uuids) {
    const auto gpu = std::ranges::find(table_.gpus(), uuid, &v1::GpuNumber::uuid);
    if (gpu == table_.gpus().end()) {
      return NoGpuNumbers(absl::StrCat("the server has no number for ", uuid, "; use UUIDs"));
    }
    const std::optional<int32_t> number = NumberOf(*gpu, order);
    if (!number.has_value()) {
      return NoGpuNumbers(
          absl::StrCat("CUDA's default order of the GPUs is unknown; first run "
                       "`export ",
                       kPciOrderVariable, "`"));
    }
    numbers.push_back(*number);
  }
  return absl::StrJoin(numbers, ",");
}

absl::StatusOr<std::vector<std::string>> GpuNumbers::Environment(
    std::span<const std::string> uuids) const {
  ASSIGN_OR_RETURN(const std::string mask, Mask(uuids));
  return std::vector<std::string>{"CUDA_VISIBLE_DEVICES=" + mask, kPciOrderVariable};
}

std::vector<std::string> GpuNumbers::Exported() const {
  std::vector<std::string_view> exported;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    std::ranges::copy(GpuNumbersIn(*variable), std::back_inserter(exported));
  }
  std::vector<std::string> uuids;
  for (const v1::GpuNumber& gpu : table_.gpus()) {
    const std::optional<int32_t> number = NumberOf(gpu, OwnOrder());
    if (number && std::ranges::count(exported, absl::StrCat(*number)) > 0) {
      uuids.push_back(gpu.uuid());
    }
  }
  return uuids;
}

std::vector<std::string_view> GpuNumbersIn(std::string_view setting) {
  const size_t split = setting.find_last_of("=: ");
  if (split == std::string_view::npos) return {};
  const std::string name = absl::AsciiStrToLower(setting.substr(0, split));
  const auto has = [&](std::string_view word) { return absl::StrContains(name, word); };
  // Such as CUDA_LAUNCH_BLOCKING=1 and CUDA_DEVICE_MAX_CONNECTIONS=1 choose no GPU.
  const bool chooses = name.ends_with("cuda") || name.ends_with("device") ||
                       name.ends_with("devices") || (has("gpu") && !has("gpuyard"));
  if (!chooses || has("num") || has("count") || has("per")) return {};
  std::vector<std::string_view> numbers = absl::StrSplit(setting.substr(split + 1), ',');
  const auto is_number = [](std::string_view word) {
    return !word.empty() && std::ranges::all_of(word, absl::ascii_isdigit);
  };
  if (!std::ranges::all_of(numbers, is_number)) return {};
  return numbers;
}

}  // namespace gpuyard::internal
