// gpuyard limits

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cpp/messages.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "common/time_text.h"

namespace gpuyard::cli {
namespace {

std::vector<std::string> LimitsRow(const v1::LeaseLimits& limits, std::string last) {
  return {limits.name(), absl::StrFormat("%.3g", limits.held_gpus()),
          limits.has_max_gpus() ? absl::StrCat(limits.max_gpus()) : "none",
          limits.has_max_lease() ? DurationText(internal::ToSeconds(limits.max_lease()).count())
                                 : "none",
          std::move(last)};
}

void PrintLimits(const v1::GetLimitsResponse& limits) {
  internal::Table users({"USER", "GPUS HELD", "QUOTA", "MAX LEASE", "RECENT GPU-HOURS"});
  for (const v1::LeaseLimits& user : limits.users()) {
    users.AddRow(LimitsRow(user, absl::StrFormat("%.2f", user.recent_gpu_hours())));
  }
  internal::Table groups({"GROUP", "GPUS HELD", "QUOTA", "MAX LEASE", "MEMBERS"});
  for (const v1::LeaseLimits& group : limits.groups()) {
    groups.AddRow(LimitsRow(
        group, group.members().empty() ? "nobody" : absl::StrJoin(group.members(), ", ")));
  }
  std::cout << users << (limits.groups().empty() ? "" : "\n") << groups;
}

Outcome ShowLimits(const CommonFlags& common) {
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  Json nodes = Json::array();
  bool is_broken = false;
  const auto show = [&](internal::Connection& node, const internal::Call& call) -> absl::Status {
    v1::GetLimitsResponse limits;
    RETURN_IF_ERROR(node.Send(call, v1::GetLimitsRequest(), &limits));
    nodes.push_back(MessageJson(limits));
    nodes.back()["address"] = node.address();
    if (!common.json) {
      if (session.nodes->is_cluster()) std::cout << internal::Printable(node.address()) << ":\n";
      PrintLimits(limits);
    }
    if (!limits.file_error().empty()) {
      is_broken = true;
      Say("error", absl::StrCat(limits.file_error(), "; the earlier limits stay in force"));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(session.nodes->OnEach(session.call, show));
  if (common.json) std::cout << Dump({{"servers", nodes}}) << '\n';
  return Outcome(is_broken ? kExitFailure : 0);
}

}  // namespace

void AddLimitsCommand(Command program) {
  program.Add("limits", "Show each user's and group's limits on leases, and recent use",
              ShowLimits);
}

}  // namespace gpuyard::cli
