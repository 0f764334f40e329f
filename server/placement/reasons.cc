#include "server/placement/reasons.h"

#include <absl/strings/str_cat.h>

#include "common/text.h"
#include "server/placement/candidates.h"

namespace gpuyard::server {

Reason Reason::Pinned(std::string_view hint) {
  return {"pinned", absl::StrCat("pinned to ", Quote(hint))};
}

Reason Reason::Moved(std::string_view cause) {
  return {"soft_placement", absl::StrCat("moved by soft placement, as ", cause)};
}

Reason Reason::NoGpu(std::string_view cause) {
  return {"no_gpu",
          absl::StrCat("on the CPU: no GPU is usable", cause.empty() ? "" : ", as ", cause)};
}

Reason Reason::WithConsumer(std::string_view consumer) {
  return {"with_consumer", absl::StrCat("goes with its consumer ", Quote(consumer))};
}

Reason Reason::OnlyCandidate() {
  return {"only_candidate", "the only device of its kind that it can use"};
}

Reason Reason::Unused() { return {"unused", "not run: no output needs it"}; }

std::string SharingNote(const Machine& machine, int32_t device) {
  const Reach reach = ReachOf(machine.devices[device]);
  if (reach == Reach::kFree) return "";
  return absl::StrCat(reach == Reach::kWithheld ? "; it must wait, as " : "; it must share, as ",
                      TakenText(machine, {device}));
}

std::string NodesText(const Graph& graph, int32_t first, int64_t count) {
  return absl::StrCat(graph.Describe(first),
                      count > 1 ? absl::StrCat(" and ", count - 1, " more") : "");
}

std::string MovedWarning(std::string_view nodes, const DeviceModel& device,
                         std::string_view cause) {
  return absl::StrCat("soft placement moved ", nodes, " to ", device.is_gpu ? "a GPU" : "the CPU",
                      ", as ", cause);
}

std::string CpuWarning(std::string_view work, std::string_view nodes, std::string_view cause) {
  return absl::StrCat(work, " is placed on the CPU, ", nodes, ": no GPU is usable, as ", cause);
}

}  // namespace gpuyard::server
