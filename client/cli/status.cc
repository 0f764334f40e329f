// gpuyard jobs

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cli/usage.h"
#include "client/cpp/messages.h"
#include "common/status_macros.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

struct JobListFlags {
  bool active = false;
  bool all = false;
};

absl::Status ShowJobs(const CommonFlags& common, const JobListFlags& flags) {
  constexpr int kRecent = 20;
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(std::vector<v1::Job> jobs,
                   session.jobs().List(session.call, {.active_only = flags.active}));
  const auto ended = std::ranges::stable_partition(jobs, internal::IsActive);
  const int64_t left_out = flags.all ? 0 : std::max<int64_t>(0, std::ssize(ended) - kRecent);
  jobs.resize(jobs.size() - left_out);
  if (common.json) {
    std::cout << Dump({{"jobs", MessagesJson(jobs)}, {"left_out", left_out}}) << '\n';
    return absl::OkStatus();
  }
  std::cout << (jobs.empty() ? "There are no jobs.\n" : "")
            << internal::ToEach(jobs, internal::ToJobInfo);
  if (left_out > 0) std::cout << "--all shows " << left_out << " more that have ended.\n";
  return absl::OkStatus();
}

}  // namespace

void AddStatusCommands(Command program) {
  auto& flags = program.Keep<JobListFlags>();
  const Command jobs =
      program.Add("jobs", "List waiting, running and recent jobs",
                  [&flags](const CommonFlags& common) { return ShowJobs(common, flags); });
  const Flag active = jobs.Switch("--active", flags.active, "Leave out those that have ended");
  jobs.Switch("--all", flags.all, "List all that the server remembers").Excludes(active);

  AddUsageCommand(program);
}

}  // namespace gpuyard::cli
