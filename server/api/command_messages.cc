#include "server/api/command_messages.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/service/from_proto.h"
#include "server/service/paging.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxCommandNameBytes = 200;
constexpr size_t kMaxSpoolBytes = 1024;
constexpr size_t kMaxCommandCauseBytes = 500;
constexpr int kMaxAfter = 1000;
// For a whole call, since a sweep repeats its list for each command.
constexpr int kMaxAfterInAll = 200'000;
// A page of a filtered list ends early, so that a long history does not hold up the loop.
constexpr int kMaxScannedCommands = 50'000;

absl::Status CheckCommandText(std::string_view field, std::string_view text, size_t limit) {
  if (text.size() <= limit) return absl::OkStatus();
  return InvalidArgument("LIMIT_EXCEEDED",
                         absl::StrCat(field, " is past the limit of ", limit, " bytes"),
                         {{"limit", "name_bytes"}});
}

absl::StatusOr<CommandSpec> ReadCommandSpec(const v1::NewCommand& message) {
  if (message.spool_entry().empty()) {
    return InvalidArgument("INVALID_REQUEST", "a command needs a spool_entry");
  }
  const v1::GpuWish& wish = message.wish();
  RETURN_IF_ERROR(CheckCommandText("spool_entry", message.spool_entry(), kMaxCommandNameBytes));
  RETURN_IF_ERROR(CheckCommandText("a command's name", message.name(), kMaxCommandNameBytes));
  RETURN_IF_ERROR(CheckCommandText("model", wish.model(), kMaxCommandNameBytes));
  for (const std::string& hint : wish.devices()) {
    RETURN_IF_ERROR(CheckCommandText("a device", hint, kMaxCommandNameBytes));
  }
  CommandSpec spec{.spool_entry = message.spool_entry(),
                   .name = message.name(),
                   .wish = {.count = wish.count(),
                            .min_memory_bytes = wish.min_memory_bytes(),
                            .model = wish.model(),
                            .devices = {wish.devices().begin(), wish.devices().end()},
                            .memory_bytes = wish.memory_bytes()},
                   .priority = message.priority(),
                   .after = {message.after().begin(), message.after().end()},
                   .retry_of = message.retry_of()};
  if (message.has_time_limit()) {
    ASSIGN_OR_RETURN(spec.time_limit, ReadDuration("time_limit", message.time_limit()));
  }
  return spec;
}

}  // namespace

absl::StatusOr<std::vector<CommandSpec>> ReadCommandSpecs(const v1::AddCommandsRequest& message) {
  if (message.spool().empty()) return InvalidArgument("INVALID_REQUEST", "spool must be given");
  RETURN_IF_ERROR(CheckCommandText("spool", message.spool(), kMaxSpoolBytes));
  std::vector<CommandSpec> specs;
  int after_in_all = 0;
  for (const v1::NewCommand& command : message.commands()) {
    after_in_all += command.after_size();
    if (command.after_size() > kMaxAfter || after_in_all > kMaxAfterInAll) {
      return InvalidArgument(
          "LIMIT_EXCEEDED",
          absl::StrCat("a command can come after at most ", kMaxAfter,
                       " others, and those of one call after ", kMaxAfterInAll,
                       " in all; queue one command after those, and the rest after that one"),
          {{"limit", "after"}});
    }
    ASSIGN_OR_RETURN(specs.emplace_back(), ReadCommandSpec(command));
  }
  return specs;
}

absl::StatusOr<CommandResult> ReadCommandResult(const v1::FinishCommandRequest& message) {
  CommandResult result{.cause = Abbreviate(message.state_cause(), kMaxCommandCauseBytes)};
  ASSIGN_OR_RETURN(result.state, ParseCommandState(message.state()));
  if (result.state == CommandState::kRunning) {
    return InvalidArgument("INVALID_REQUEST", "a command cannot end in the state running");
  }
  if (message.has_exit_status()) result.exit_status = message.exit_status();
  if (message.has_end_time()) {
    using std::chrono::milliseconds;
    using std::chrono::seconds;
    const int64_t latest = std::chrono::floor<seconds>(WallTime::duration::max()).count() - 10;
    result.end_time =
        WallTime(seconds(std::clamp<int64_t>(message.end_time().seconds(), 0, latest)) +
                 milliseconds(message.end_time().nanos() / 1'000'000));
  }
  return result;
}

void DescribeCommand(const CommandRecord& command, const CommandQueue& queue, const Caller& caller,
                     v1::QueuedCommand& message) {
  const CommandSpec& spec = command.spec;
  message.set_id(command.id);
  message.set_state(CommandStateName(CommandQueue::StateOf(command)));
  message.set_state_cause(queue.CauseOf(command));
  message.set_owner(command.owner);
  message.set_name(spec.name);
  v1::GpuWish& wish = *message.mutable_wish();
  wish.set_count(spec.wish.count);
  wish.set_min_memory_bytes(spec.wish.min_memory_bytes);
  wish.set_model(spec.wish.model);
  for (const std::string& hint : spec.wish.devices) wish.add_devices(hint);
  wish.set_memory_bytes(spec.wish.memory_bytes);
  message.set_priority(spec.priority);
  if (spec.time_limit) *message.mutable_time_limit() = ToDuration(*spec.time_limit);
  for (const int64_t id : spec.after) message.add_after(id);
  *message.mutable_create_time() = ToTimestamp(command.create_time);
  if (command.start_time) *message.mutable_start_time() = ToTimestamp(*command.start_time);
  if (command.end_time) *message.mutable_end_time() = ToTimestamp(*command.end_time);
  if (const std::optional<WallTime> start = queue.ExpectedStartOf(command)) {
    *message.mutable_expected_start_time() = ToTimestamp(*start);
  }
  if (command.exit_status) message.set_exit_status(*command.exit_status);
  for (const std::string& gpu : command.gpus) message.add_gpus(gpu);
  message.set_lease_id(command.lease_id);
  if (command.peak_memory_bytes) message.set_peak_memory_bytes(*command.peak_memory_bytes);
  if (command.mean_utilization_percent) {
    message.set_mean_utilization_percent(*command.mean_utilization_percent);
  }
  message.set_retry_of(spec.retry_of);
  message.set_retried_as(command.retried_as);
  message.set_cancelling(command.cancelling);
  if (caller.session == nullptr || caller.user != command.owner) return;
  message.set_spool(command.spool);
  message.set_spool_entry(spec.spool_entry);
}

// A token is the id of the last command that was looked at.
absl::Status WriteCommandPage(const v1::ListCommandsRequest& request, CommandQueue& queue,
                              const Caller& caller, v1::ListCommandsResponse& response) {
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  std::set<CommandState> states;
  for (const std::string& name : request.states()) {
    ASSIGN_OR_RETURN(const CommandState state, ParseCommandState(name));
    states.insert(state);
  }
  int64_t last = request.newest_first() ? INT64_MAX : 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &last)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from this list");
  }
  const auto write = [&](auto next, const auto& end) {
    for (int scanned = 0; next != end; ++next, ++scanned) {
      if (scanned == kMaxScannedCommands || std::cmp_equal(response.commands_size(), page_size)) {
        return response.set_next_page_token(absl::StrCat(last));
      }
      const CommandRecord& command = next->second;
      last = command.id;
      if (!request.owner().empty() && command.owner != request.owner()) continue;
      if (!states.empty() && !states.contains(CommandQueue::StateOf(command))) continue;
      DescribeCommand(command, queue, caller, *response.add_commands());
    }
  };
  const std::map<int64_t, CommandRecord>& all = queue.List();
  request.newest_first() ? write(std::make_reverse_iterator(all.lower_bound(last)), all.rend())
                         : write(all.upper_bound(last), all.end());
  return absl::OkStatus();
}

}  // namespace gpuyard::server
