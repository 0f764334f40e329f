#include "client/cli/slurm.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <sys/wait.h>

#include <cstdio>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {

std::string ShellWord(std::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

absl::StatusOr<std::string> RunSlurm(const std::vector<std::string>& words) {
  constexpr int kNotFound = 127;
  std::string line;
  for (const std::string& word : words) absl::StrAppend(&line, ShellWord(word), " ");
  FILE* pipe = popen(line.c_str(), "re");  // NOLINT(*-env33-c,*-command-processor): all is quoted.
  if (pipe == nullptr) return absl::ErrnoToStatus(errno, absl::StrCat("cannot run ", words[0]));
  std::string printed;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) printed += static_cast<char>(byte);
  const int status = pclose(pipe);
  if (status == 0) return std::string(absl::StripAsciiWhitespace(printed));
  return MakeError(absl::StatusCode::kFailedPrecondition, "SLURM_FAILED",
                   absl::StrCat(words[0], WEXITSTATUS(status) == kNotFound
                                              ? " is not on the PATH; run this on a login node"
                                              : " failed, as it says above"));
}

absl::StatusOr<Allocation> FindAllocation(const std::string& job_id, const std::string& job_name) {
  // Asked by id, squeue fails for a job that it has forgotten just as for a controller that is
  // down.
  ASSIGN_OR_RETURN(const std::string jobs, RunSlurm({"squeue", "--noheader", "--name=" + job_name,
                                                     "--format=%i|%T|%L|%R"}));
  for (const std::string_view line : absl::StrSplit(jobs, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, '|');
    if (fields.size() >= 4 && fields[0] == job_id)
      return Allocation{fields[1], fields[2], fields[3]};
  }
  return Allocation();
}

absl::StatusOr<std::string> NodeAddress(const std::string& node) {
  ASSIGN_OR_RETURN(const std::string facts, RunSlurm({"scontrol", "show", "node", node}));
  for (std::string_view word : absl::StrSplit(facts, absl::ByAnyChar(" \n"))) {
    if (absl::ConsumePrefix(&word, "NodeAddr=")) return std::string(word);
  }
  return node;
}

}  // namespace gpuyard::cli
