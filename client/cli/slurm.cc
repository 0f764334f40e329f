#include "client/cli/slurm.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdio>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {

std::string ShellWord(std::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

absl::StatusOr<std::string> RunSlurm(const std::vector<std::string>& words,
                                     const internal::Call& call) {
  constexpr int kNotFound = 127;
  std::string line;
  if (call.deadline()) {
    // To `timeout`, zero means no limit.
    line = absl::StrCat("timeout --foreground --kill-after=0.25 ",
                        std::max(call.remaining().count(), 0.001), " ");
  }
  for (const std::string& word : words) absl::StrAppend(&line, ShellWord(word), " ");
  FILE* pipe = popen(line.c_str(), "re");  // NOLINT(*-env33-c,*-command-processor): all is quoted.
  if (pipe == nullptr) return absl::ErrnoToStatus(errno, absl::StrCat("cannot run ", words[0]));
  std::string printed;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) printed += static_cast<char>(byte);
  const int status = pclose(pipe);
  if (status == 0) return std::string(absl::StripAsciiWhitespace(printed));
  if (call.remaining() <= Seconds(0)) {
    return internal::WaitingFor(call.TimedOut(), "an answer from " + words[0]);
  }
  return MakeError(absl::StatusCode::kFailedPrecondition, "SLURM_FAILED",
                   absl::StrCat(words[0], WEXITSTATUS(status) == kNotFound
                                              ? " is not on the PATH; run this on a login node"
                                              : " failed, as it says above"));
}

absl::StatusOr<Allocation> FindAllocation(const std::string& job_id, const std::string& job_name,
                                          const internal::Call& call) {
  // Asked by id, squeue fails for a job that it has forgotten just as for a controller that is
  // down.
  ASSIGN_OR_RETURN(
      const std::string jobs,
      RunSlurm({"squeue", "--noheader", "--name=" + job_name, "--format=%i|%T|%L|%R"}, call));
  for (const std::string_view line : absl::StrSplit(jobs, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, '|');
    if (fields.size() >= 4 && fields[0] == job_id)
      return Allocation{fields[1], fields[2], fields[3]};
  }
  return Allocation();
}

absl::StatusOr<std::string> NodeAddress(const std::string& node, const internal::Call& call) {
  ASSIGN_OR_RETURN(const std::string facts, RunSlurm({"scontrol", "show", "node", node}, call));
  for (std::string_view word : absl::StrSplit(facts, absl::ByAnyChar(" \n"))) {
    if (absl::ConsumePrefix(&word, "NodeAddr=")) return std::string(word);
  }
  return node;
}

}  // namespace gpuyard::cli
