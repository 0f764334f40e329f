#include "client/cpp/lease_messages.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>

#include "client/cpp/connection.h"
#include "client/cpp/messages.h"
#include "client/cpp/terminal_text.h"
#include "client/cpp/timestamps.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {

v1::Lease WithFullNames(v1::Lease lease, const Connection& node) {
  for (v1::LeasedGpu& gpu : *lease.mutable_gpus()) gpu.set_name(node.FullName(gpu.name()));
  return lease;
}

LeaseInfo ToLeaseInfo(const v1::Lease& message) {
  const v1::GpuWish& wish = message.wish();
  LeaseInfo info{.id = message.id(),
                 .state = message.state(),
                 .state_cause = message.state_cause(),
                 .owner = message.owner(),
                 .purpose = message.purpose(),
                 .wish = {.count = wish.count(),
                          .min_memory_bytes = wish.min_memory_bytes(),
                          .model = wish.model(),
                          .devices = {wish.devices().begin(), wish.devices().end()},
                          .memory_bytes = wish.memory_bytes()},
                 .queue_position = message.queue_position(),
                 .holder_pid = message.holder_pid(),
                 .create_time = ToTime(message.create_time())};
  if (message.has_grant_time()) info.grant_time = ToTime(message.grant_time());
  if (message.has_expire_time()) info.expire_time = ToTime(message.expire_time());
  if (message.has_heartbeat()) info.heartbeat = ToSeconds(message.heartbeat());
  if (message.has_expected_start_time()) {
    info.expected_start_time = ToTime(message.expected_start_time());
  }
  if (message.has_time_limit()) info.time_limit = ToSeconds(message.time_limit());
  if (message.has_start_time()) info.start_time = ToTime(message.start_time());
  info.group = message.group();
  if (message.has_idle_duration()) info.idle_duration = ToSeconds(message.idle_duration());
  if (message.has_peak_memory_bytes()) info.peak_memory_bytes = message.peak_memory_bytes();
  if (message.has_mean_utilization_percent()) {
    info.mean_utilization_percent = message.mean_utilization_percent();
  }
  for (const v1::LeasedGpu& gpu : message.gpus()) {
    info.gpus.push_back({gpu.name(), gpu.uuid(), gpu.model()});
  }
  for (const v1::LeaseNotice& notice : message.notices()) {
    info.notices.push_back({notice.kind(), notice.message()});
  }
  return info;
}

absl::Status CheckLeaseOwner(std::string_view owner) {
  if (std::ranges::all_of(owner, absl::ascii_isgraph)) return absl::OkStatus();
  return InvalidArgument("INVALID_REQUEST",
                         "a lease's owner must be a user's name, in ASCII with no spaces");
}

absl::Status SetWish(const GpuWish& wish, v1::GpuWish* message) {
  RETURN_IF_ERROR(RequireUtf8(wish.model, "a GPU model"));
  for (const std::string& device : wish.devices) {
    RETURN_IF_ERROR(RequireUtf8(device, "a device hint"));
    message->add_devices(device);
  }
  message->set_count(wish.count);
  message->set_min_memory_bytes(wish.min_memory_bytes);
  message->set_model(wish.model);
  message->set_memory_bytes(wish.memory_bytes);
  return absl::OkStatus();
}

void DescribeCaller(const LeaseOptions& options, v1::AcquireLeaseRequest* message) {
  // The server keeps no more than this.
  constexpr size_t kMaxCommandLineBytes = 1024;
  constexpr int kMaxExportedUuids = 256;
  constexpr size_t kUuidBytes = std::string_view("GPU-").size() + 36;

  std::vector<std::string> words = options.command_line;
  if (words.empty()) words = absl::StrSplit(ReadProcFile("self/cmdline"), '\0', absl::SkipEmpty());
  size_t bytes = 0;
  for (const std::string& word : words) {
    if (bytes > kMaxCommandLineBytes) break;
    message->add_command_line(Abbreviate(Printable(word), kMaxCommandLineBytes));
    bytes += word.size() + 1;
  }
  if (!options.replace_finished) return;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    for (const std::string_view word : absl::StrSplit(*variable, absl::ByAnyChar("=, "))) {
      const bool is_uuid = word.starts_with("GPU-") || word.starts_with("MIG-");
      if (is_uuid && word.size() == kUuidBytes && IsPrintable(word) &&
          message->exported_uuids_size() < kMaxExportedUuids) {
        message->add_exported_uuids(word);
      }
    }
  }
}

void WriteProcess(const ProcessIdentity& process, v1::ProcessIdentity* message) {
  message->set_boot_id(process.boot_id);
  message->set_pid_namespace(process.pid_namespace);
  message->set_pid(process.pid);
  message->set_start_time(process.start_time);
}

absl::Status SetProcess(int pid, v1::ProcessIdentity* message) {
  ASSIGN_OR_RETURN(const ProcessIdentity process, IdentifyProcess(pid));
  WriteProcess(process, message);
  return absl::OkStatus();
}

}  // namespace gpuyard::internal
