// gpuyard doctor

#include "client/cli/doctor.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cli/version.h"
#include "client/cpp/command_client.h"
#include "client/cpp/messages.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

// A health check must end even if the server does not answer.
constexpr Seconds kDoctorPatience(10);

struct DoctorFlags {
  bool strict = false;
  bool require_server = false;
};

struct Diagnosis {
  bool server_answered = false;
  std::vector<v1::Finding> findings;
};

// The server cannot know what the caller's own programs would see.
std::optional<v1::Finding> CheckOwnMask() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return std::nullopt;
  const std::string_view mask = absl::StripLeadingAsciiWhitespace(variable);
  if (!mask.empty() && (absl::ascii_isdigit(mask[0]) || mask[0] == '+' ||
                        mask.starts_with("GPU-") || mask.starts_with("MIG-"))) {
    return std::nullopt;
  }
  return internal::ToMessage(
      {"hidden_from_shell", "warning", "",
       absl::StrCat("CUDA_VISIBLE_DEVICES is ", Quote(variable),
                    " here, so programs that this shell starts see no GPU"),
       "Start them with `gpuyard lease run -- COMMAND`, or unset the variable."});
}

void AddStalledQueues(const v1::GetQueueResponse& queue, std::vector<v1::Finding>& findings) {
  for (const v1::UserQueue& user : queue.users()) {
    if (user.stalled() == 0) continue;
    findings.push_back(internal::ToMessage(
        {"no_runner", "warning", "",
         absl::StrCat("the runner of ", user.user(), " is gone, and ", user.stalled(),
                      " of that user's queued commands cannot go on without it"),
         absl::StrCat("Ask ", user.user(), " to run `gpuyard queue list` on this machine.")}));
  }
}

absl::StatusOr<std::vector<v1::Finding>> AskServer(const CommonFlags& common) {
  // The other half of the time is for looking at the machine, should the server be silent.
  const internal::Call call(common.timeout.has_value() ? *common.timeout / 2 : kDoctorPatience, {});
  ASSIGN_OR_RETURN(const Session session, Session::Open(common, call));
  return ServerFindings(session);
}

absl::StatusOr<Diagnosis> Examine(const CommonFlags& common, const DoctorFlags& flags) {
  const internal::Call call(common.timeout, {});
  if (common.local) {
    ASSIGN_OR_RETURN(std::vector<v1::Finding> findings,
                     internal::StatusClient::DiagnoseMachine(call, common.server));
    return Diagnosis{.findings = std::move(findings)};
  }
  absl::StatusOr<std::vector<v1::Finding>> findings = AskServer(common);
  if (findings.ok()) {
    if (const std::optional<v1::Finding> hidden = CheckOwnMask()) findings->push_back(*hidden);
    return Diagnosis{true, *std::move(findings)};
  }
  absl::Status silence = findings.status();
  if (ErrorReason(silence) == "SERVER_CHANGED") {
    return Diagnosis{.findings = {internal::ToMessage(
                         {"server_changed", "error", "", std::string(silence.message()),
                          "Ask the machine's admin which account should run the server."})}};
  }
  if (!absl::IsUnavailable(silence) && !absl::IsDeadlineExceeded(silence)) return silence;
  findings = internal::StatusClient::DiagnoseMachine(call, {});
  if (!findings.ok()) {
    findings = std::vector<v1::Finding>{internal::ToMessage(
        {"not_examined", "error", "", std::string(findings.status().message()),
         "Run this where gpuyard-server and gpuyard-worker are installed, or give --address."})};
  }
  findings->insert(
      findings->begin(),
      internal::ToMessage(
          {"no_server", flags.require_server ? "error" : "warning", "",
           absl::StrCat("no server answered, so this machine was examined as this shell sees it (",
                        silence.message(), ")"),
           "Start gpuyard-server, or name a running one with --address or GPUYARD_ADDRESS."}));
  return Diagnosis{.findings = *std::move(findings)};
}

Outcome RunDoctor(const CommonFlags& common, const DoctorFlags& flags) {
  ASSIGN_OR_RETURN(const Diagnosis diagnosis, Examine(common, flags));
  const std::vector<Finding> findings = internal::ToEach(diagnosis.findings, internal::ToFinding);
  const auto errors = std::ranges::count(findings, "error", &Finding::severity);
  const auto warnings = std::ranges::count(findings, "warning", &Finding::severity);
  const bool healthy = errors == 0 && (warnings == 0 || !flags.strict);
  if (common.json) {
    std::cout << Dump({{"healthy", healthy},
                       {"server_answered", diagnosis.server_answered},
                       {"findings", MessagesJson(diagnosis.findings)}})
              << '\n';
  } else if (findings.empty()) {
    std::cout << "Nothing is wrong.\n";
  } else {
    std::cout << findings << '\n'
              << (healthy ? "Healthy" : "Unhealthy") << ", with " << errors
              << (errors == 1 ? " error and " : " errors and ") << warnings
              << (warnings == 1 ? " warning.\n" : " warnings.\n");
  }
  return Outcome(healthy ? 0 : 1);
}

}  // namespace

absl::StatusOr<std::vector<v1::Finding>> ServerFindings(const Session& session) {
  const internal::Call& call = session.call;
  ASSIGN_OR_RETURN(std::vector<v1::Finding> findings, session.status().Diagnose(call));
  std::ranges::move(VersionMismatches(session.nodes->Describe(call)), std::back_inserter(findings));
  // Neither a cluster nor a server of an earlier release has a queue of commands.
  if (const auto queue = internal::CommandClient(*session.nodes).GetQueue(call); queue.ok()) {
    AddStalledQueues(*queue, findings);
  }
  return findings;
}

void AddDoctorCommand(Command program) {
  auto& flags = program.Keep<DoctorFlags>();
  const Command doctor =
      program.Add("doctor", "Say why GPUs are idle or unfit, and how to fix that",
                  [&flags](const CommonFlags& common) { return RunDoctor(common, flags); });
  doctor.Switch("--strict", flags.strict, "Exit with 1 for warnings, and not only for errors");
  doctor.Switch("--require-server", flags.require_server,
                "Make it an error that no server answers");
}

}  // namespace gpuyard::cli
