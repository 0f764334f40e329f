#include "server/leases/privacy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "common/text.h"
#include "common/users_file.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxProgramNameBytes = 64;

// All callers without an identity share one name, so none of them owns anything.
bool SeesArguments(const Viewer& viewer, std::string_view owner) {
  return viewer.is_admin || (viewer.user == owner && owner != kAnonymous);
}

}  // namespace

std::string ProgramName(std::string_view command) {
  if (command.empty()) return "";
  // A login shell's name starts with a dash, and a client may have quoted a path.
  command.remove_prefix(std::min(command.size(), command.find_first_not_of("-'\" ")));
  const auto end = std::ranges::find_if_not(command, [](char c) {
    return absl::ascii_isalnum(c) || !absl::ascii_isascii(c) || absl::StrContains("/._+-~", c);
  });
  std::string_view name(command.begin(), end);
  name = name.substr(name.rfind('/') + 1);
  name = name.substr(0, name.find("--"));
  return name.empty() ? "?" : Abbreviate(name, kMaxProgramNameBytes);
}

std::string PurposeFor(const Viewer& viewer, const Lease& lease) {
  if (!lease.purpose.empty()) return lease.purpose;
  return SeesArguments(viewer, lease.owner) ? lease.command_line : ProgramName(lease.command_line);
}

std::string CommandFor(const Viewer& viewer, const GpuProcess& process) {
  const bool whole = SeesArguments(viewer, process.user) && !process.command_line.empty();
  return whole ? process.command_line : process.command;
}

}  // namespace gpuyard::server
