// gpuyard queue list

#include "client/cli/queue_list.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <unistd.h>

#include <iostream>
#include <sstream>
#include <unordered_set>

#include "client/cli/message_json.h"
#include "client/cli/queue_session.h"
#include "client/cpp/status_text.h"
#include "client/cpp/terminal_text.h"
#include "client/cpp/timestamps.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

// Of the waiting commands, and of the ended ones.
constexpr size_t kCommandsOnTerminal = 50;

struct QueueListFlags {
  std::string user;
  bool mine = false;
  std::vector<std::string> states;
  bool all = false;
};

struct CommandList {
  std::string TitleOf(const v1::QueuedCommand& command) const {
    const auto found = titles.find(command.spool_entry());
    return found == titles.end() ? "" : found->second;
  }

  // Those that have ended, then the running ones, and then the waiting ones by priority.
  std::vector<v1::QueuedCommand> commands;
  std::unordered_map<std::string, std::string> titles;
};

absl::StatusOr<CommandList> FetchCommands(const QueueSession& queue, const QueueListFlags& flags,
                                          size_t limit) {
  const internal::Call& call = queue.session.call;
  const std::string& owner = flags.mine ? queue.queue.user() : flags.user;
  const auto only = [&](const std::string& user, std::initializer_list<const char*> states) {
    v1::ListCommandsRequest request = CommandFilter(user, {});
    for (const char* state : states) {
      if (flags.states.empty() || std::ranges::count(flags.states, state) > 0) {
        request.add_states(state);
      }
    }
    return request;
  };
  v1::ListCommandsRequest history =
      only(owner.empty() ? queue.queue.user() : owner,
           {"succeeded", "failed", "cancelled", "stopped", "interrupted", "skipped"});
  history.set_newest_first(true);
  // In the order of a command's life, so that one which moves on meanwhile is not missed.
  std::array<std::vector<v1::QueuedCommand>, 3> parts;
  const std::array requests = {only(owner, {"waiting"}), only(owner, {"running"}), history};
  for (size_t i = 0; i < parts.size(); ++i) {
    if (requests[i].states().empty()) continue;
    ASSIGN_OR_RETURN(parts[i], queue.commands().List(call, requests[i], i == 1 ? SIZE_MAX : limit));
  }
  auto& [waiting, running, ended] = parts;
  std::ranges::reverse(ended);
  if (!std::ranges::is_sorted(waiting, std::greater(), &v1::QueuedCommand::priority)) {
    std::ranges::stable_sort(waiting, std::greater(), &v1::QueuedCommand::priority);
  }
  CommandList list;
  list.commands.reserve(waiting.size() + running.size() + ended.size());
  std::unordered_set<int64_t> seen;
  for (auto* part : {&ended, &running, &waiting}) {
    for (v1::QueuedCommand& command : *part) {
      if (seen.insert(command.id()).second) list.commands.push_back(std::move(command));
    }
  }
  const auto is_own = [](const v1::QueuedCommand& command) { return !command.spool().empty(); };
  if (std::ranges::any_of(list.commands, is_own)) {
    if (const absl::StatusOr<Spool> spool = queue.OpenSpool(); spool.ok()) {
      list.titles = spool->Titles();
    }
  }
  return list;
}

Json ListedJson(const CommandList& list, const v1::QueuedCommand& command) {
  Json json = MessageJson(command);
  const std::string title = list.TitleOf(command);
  json["command"] = title.empty() ? Json() : Json(title);
  return json;
}

std::string ClockText(const google::protobuf::Timestamp& time, const absl::TimeZone& zone) {
  return absl::FormatTime("%b %d %H:%M", absl::FromUnixSeconds(time.seconds()), zone);
}

std::vector<std::string> CommandRow(const CommandList& list, const v1::QueuedCommand& command,
                                    const absl::TimeZone& zone) {
  const bool started = command.has_start_time();
  const auto end = command.has_end_time() ? internal::ToTime(command.end_time())
                                          : std::chrono::system_clock::now();
  const bool timed = started && command.state() != "interrupted";
  // An expected start says more than the list of who holds each GPU.
  std::string note = command.has_expected_start_time()
                         ? "expected to start by " + ClockText(command.expected_start_time(), zone)
                         : absl::StrReplaceAll(command.state_cause(), {{"/device:", ""}});
  if (command.retried_as() != 0) {
    absl::StrAppend(&note, note.empty() ? "" : "; ", "retried as ", command.retried_as());
  }
  return {absl::StrCat(command.id()),
          command.owner(),
          command.name(),
          command.cancelling() ? "cancelling" : command.state(),
          command.priority() == 0 ? "" : absl::StrCat(command.priority()),
          command.has_exit_status() ? absl::StrCat(command.exit_status()) : "",
          started ? internal::ShortNames({command.gpus().begin(), command.gpus().end()})
          : internal::HasEnded(command) ? ""
                                        : absl::StrCat("wants ", command.wish().count()),
          started ? ClockText(command.start_time(), zone) : "",
          timed ? internal::SpanText(end - internal::ToTime(command.start_time())) : "",
          command.has_peak_memory_bytes() ? BytesText(command.peak_memory_bytes()) : "",
          command.has_mean_utilization_percent()
              ? absl::StrFormat("%.0f%%", command.mean_utilization_percent())
              : "",
          list.TitleOf(command),
          std::move(note)};
}

void PrintCommands(const CommandList& list, size_t limit) {
  std::map<std::string, size_t> counts;
  for (const v1::QueuedCommand& command : list.commands) ++counts[command.state()];
  const size_t ended = std::ranges::count_if(list.commands, internal::HasEnded);
  const size_t waiting = counts.contains("waiting") ? counts["waiting"] : 0;
  const size_t first = ended - std::min(ended, limit);
  const size_t end = list.commands.size() - (waiting - std::min(waiting, limit));

  internal::Table table({"ID", "OWNER", "NAME", "STATE", "PRIORITY", "EXIT", "GPUS", "STARTED",
                         "TIME", "PEAK MEMORY", "LOAD", "COMMAND", "NOTE"});
  const absl::TimeZone zone = absl::LocalTimeZone();
  for (size_t i = first; i < end; ++i) table.AddRow(CommandRow(list, list.commands[i], zone));
  if (table.empty()) {
    std::cout << "No commands.\n";
    return;
  }
  std::cout << table;
  if (end - first == list.commands.size()) return;
  std::cout << absl::StrJoin(counts, ", ",
                             [](std::string* out, const auto& count) {
                               absl::StrAppend(out, count.second, " ", count.first);
                             })
            << ". To see the other " << list.commands.size() - (end - first)
            << ", add --all or --state STATE.\n";
}

absl::Status ListQueue(const CommonFlags& common, const QueueListFlags& flags) {
  ASSIGN_OR_RETURN(const QueueSession queue, QueueSession::Open(common));
  ASSIGN_OR_RETURN(const CommandList list, FetchCommands(queue, flags, SIZE_MAX));
  if (!common.json) {
    const bool whole = flags.all || !flags.states.empty() || !IsTerminal(STDOUT_FILENO);
    PrintCommands(list, whole ? SIZE_MAX : kCommandsOnTerminal);
    return absl::OkStatus();
  }
  // One at a time, since a tree of them all would be far larger than its text.
  std::cout << R"({"commands":[)";
  for (const v1::QueuedCommand& command : list.commands) {
    std::cout << (&command == list.commands.data() ? "" : ",") << Dump(ListedJson(list, command));
  }
  std::cout << R"(],"users":)" << Dump(MessagesJson(queue.queue.users())) << "}\n";
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> QueueJson(const Session& session, size_t limit) {
  QueueSession queue{.session = session};
  ASSIGN_OR_RETURN(queue.queue, queue.commands().GetQueue(session.call));
  ASSIGN_OR_RETURN(const CommandList list, FetchCommands(queue, {}, limit));
  Json json = {{"commands", Json::array()}, {"users", MessagesJson(queue.queue.users())}};
  for (const v1::QueuedCommand& command : list.commands) {
    json["commands"].push_back(ListedJson(list, command));
  }
  return json;
}

absl::Status ListWholeQueue(const CommonFlags& common) { return ListQueue(common, {}); }

void AddQueueListCommand(Command queue) {
  auto& flags = queue.Keep<QueueListFlags>();
  const Command list =
      queue.Add("list", "List your commands that have ended, and everybody's that run or wait",
                [&flags](const CommonFlags& common) { return ListQueue(common, flags); });
  const Flag user =
      list.Text("--user", "USER", flags.user, "Only this user's, with those that have ended")
          .NotEmpty();
  list.Switch("--mine", flags.mine, "Only your own").Excludes(user);
  list.List("--state", "STATE", flags.states, "Only those in this state; give it once for each")
      .OneOf({"waiting", "running", "succeeded", "failed", "cancelled", "stopped", "interrupted",
              "skipped"});
  list.Switch("--all", flags.all, "On a terminal, do not shorten a long list");
}

}  // namespace gpuyard::cli
