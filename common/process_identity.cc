#include "common/process_identity.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <vector>

#include "common/unique_fd.h"

namespace gpuyard {

std::string ReadProcFile(const std::string& name) {
  const UniqueFd file(open(absl::StrCat("/proc/", name).c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> buffer;
  while (file.valid()) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count <= 0) break;
    text.append(buffer.data(), count);
  }
  return text;
}

std::string BootId() {
  return std::string(absl::StripAsciiWhitespace(ReadProcFile("sys/kernel/random/boot_id")));
}

uint64_t OwnPidNamespace() {
  struct stat status{};
  return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

std::optional<ProcessStatus> ReadProcessStatus(int32_t pid) {
  const std::string text = ReadProcFile(absl::StrCat(pid, "/stat"));
  // The name may itself hold spaces and brackets.
  const size_t name_start = text.find('(');
  const size_t name_end = text.rfind(") ");
  if (name_start == std::string::npos || name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string_view> fields =
      absl::StrSplit(std::string_view(text).substr(name_end + 2), ' ');

  // As proc_pid_stat(5) numbers them.
  enum Field {
    kState = 3,
    kParent,
    kFlags = 9,
    kUserTime = 14,
    kChildSystemTime = 17,
    kThreads = 20,
    kStart = 22
  };
  constexpr uint64_t kExiting = 0x4;             // PF_EXITING
  constexpr uint64_t kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  if (fields.size() <= kStart - kState) return std::nullopt;
  const auto number = [&](int field) {
    uint64_t value = 0;
    return absl::SimpleAtoi(fields[field - kState], &value) ? value : 0;
  };
  // A process also shows as a zombie when only its first thread has ended.
  if ((fields[0] == "Z" || fields[0] == "X") && number(kThreads) <= 1) return std::nullopt;
  uint64_t ticks = 0;
  for (int field = kUserTime; field <= kChildSystemTime; ++field) ticks += number(field);
  return ProcessStatus{
      .pid = pid,
      .parent = static_cast<int32_t>(number(kParent)),
      .start_time = number(kStart),
      .cpu_seconds = static_cast<double>(ticks) / static_cast<double>(sysconf(_SC_CLK_TCK)),
      .name = text.substr(name_start + 1, name_end - name_start - 1),
      .state = text[name_end + 2],
      .only_forked = (number(kFlags) & kForkedWithoutExec) != 0,
      .exiting = (number(kFlags) & kExiting) != 0};
}

absl::StatusOr<ProcessIdentity> IdentifyProcess(int32_t pid) {
  const std::optional<ProcessStatus> status = ReadProcessStatus(pid);
  if (!status.has_value()) return absl::NotFoundError(absl::StrCat("there is no process ", pid));
  return ProcessIdentity{BootId(), OwnPidNamespace(), pid, status->start_time};
}

}  // namespace gpuyard
