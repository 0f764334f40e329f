#include "client/cli/queue_session.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "client/cli/lease_request.h"
#include "client/cli/runner_launch.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kReachPatience(10);
constexpr Seconds kResumePatience(3);
constexpr Seconds kResumePoll(0.05);
constexpr int64_t kMaxCommandIds = 20'000;

const v1::UserQueue* OwnCounts(const v1::GetQueueResponse& queue) {
  const auto found = std::ranges::find(queue.users(), queue.user(), &v1::UserQueue::user);
  return found == queue.users().end() ? nullptr : &*found;
}

// The runner leaves the caller's folder.
std::string AbsoluteAddress(const std::string& address) {
  std::string_view path = address;
  if (!absl::ConsumePrefix(&path, "unix:") || path.starts_with('/')) return address;
  std::error_code ignored;
  return "unix:" + std::filesystem::absolute(path, ignored).string();
}

}  // namespace

absl::StatusOr<QueueSession> QueueSession::Connect(const CommonFlags& common) {
  RETURN_IF_ERROR(RefuseLocal(common, "queue"));
  ASSIGN_OR_RETURN(Session session, Session::Open(common));
  QueueSession opened{.session = std::move(session)};
  ASSIGN_OR_RETURN(opened.queue, opened.commands().GetQueue(opened.session.call));
  return opened;
}

absl::StatusOr<QueueSession> QueueSession::Open(const CommonFlags& common) {
  ASSIGN_OR_RETURN(QueueSession opened, Connect(common));
  if (opened.HasOwnCommands()) opened.Resume();
  return opened;
}

bool QueueSession::HasOwnCommands() const { return OwnCounts(queue) != nullptr; }

absl::StatusOr<Session> QueueSession::Reach(const Spool& spool, const std::stop_token& stop) {
  const std::string address = spool.Address();
  if (!spool.Exists()) return absl::NotFoundError("the spool has been deleted");
  if (address.empty()) return absl::UnavailableError("the spool names no server");
  const internal::Call call(kReachPatience, stop);
  absl::StatusOr<Session> session = Session::Open({.address = address}, call);
  const absl::StatusOr<v1::GetQueueResponse> queue =
      session.ok() ? internal::CommandClient(*session->nodes).GetQueue(call) : session.status();
  if (!queue.ok()) return absl::UnavailableError(queue.status().message());
  if (queue->queue_id() != spool.queue_id()) {
    return absl::NotFoundError(absl::StrCat("the server at ", address, " has another queue"));
  }
  return session;
}

absl::StatusOr<Spool> QueueSession::OpenSpool() const {
  if (queue.local()) return Spool::Open(queue.queue_id());
  return MakeError(
      absl::StatusCode::kPermissionDenied, "NOT_LOCAL_USER",
      "commands and their logs belong to accounts on the server's machine, and this connection "
      "proves none; run this there with the server's loopback address, as in "
      "`ssh HOST gpuyard queue ...`");
}

absl::StatusOr<Spool> QueueSession::SpoolOf(const v1::QueuedCommand& command) const {
  if (command.owner() != queue.user()) {
    return MakeError(absl::StatusCode::kPermissionDenied, "NOT_COMMAND_OWNER",
                     absl::StrCat("command ", command.id(), " belongs to ", command.owner(),
                                  ", and only that user has its text and its log"),
                     {{"command", absl::StrCat(command.id())}});
  }
  ASSIGN_OR_RETURN(Spool spool, OpenSpool());
  if (spool.folder() == command.spool()) return spool;
  return MakeError(absl::StatusCode::kFailedPrecondition, "SPOOL_UNUSABLE",
                   absl::StrCat("the files of command ", command.id(), " are in ", command.spool(),
                                "; set HOME and XDG_STATE_HOME as they were when it was added"),
                   {{"path", command.spool()}});
}

absl::StatusOr<bool> QueueSession::EnsureRunner(const Spool& spool) const {
  RETURN_IF_ERROR(spool.SetAddress(AbsoluteAddress(server().address())));
  {
    ASSIGN_OR_RETURN(const UniqueFd unused, spool.TryLockRunner());
    if (!unused.valid()) return false;
  }
  RETURN_IF_ERROR(LaunchRunner(spool));
  return true;
}

void QueueSession::Resume() const {
  if (!queue.local()) return;
  const absl::StatusOr<Spool> spool = OpenSpool();
  const absl::StatusOr<bool> started = spool.ok() ? EnsureRunner(*spool) : spool.status();
  if (!started.ok()) {
    return Say("warning", absl::StrCat("your runner cannot start: ", started.status().message()));
  }
  const v1::UserQueue* before = OwnCounts(queue);
  if (!*started || before == nullptr || before->stalled() == 0) return;
  // What the caller sees next should be how things stand with the new runner.
  const internal::Call call = session.call.Within(kResumePatience);
  while (call.Sleep(kResumePoll, "the runner").ok()) {
    const absl::StatusOr<v1::GetQueueResponse> now = commands().GetQueue(call);
    if (now.ok() && (OwnCounts(*now) == nullptr || OwnCounts(*now)->stalled() == 0)) {
      return Say("note", "your runner was gone, and has been started again");
    }
  }
  Say("warning",
      absl::StrCat("some of your commands still have no runner. See ", spool->runner_log().string(),
                   ", and set HOME and XDG_STATE_HOME as they were for `queue add`"));
}

absl::StatusOr<std::vector<int64_t>> ParseCommandIds(const std::vector<std::string>& words) {
  std::vector<int64_t> ids;
  for (const std::string& word : words) {
    const std::vector<std::string_view> parts =
        absl::StrSplit(word, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
    // It may be what is left of a `$(gpuyard queue add ...)` that failed.
    if (parts.empty()) return InvalidArgument("INVALID_REQUEST", "a command's id is empty");
    for (const std::string_view part : parts) {
      const size_t dash = part.find('-');
      int64_t first = 0;
      int64_t last = 0;
      if (!absl::SimpleAtoi(part.substr(0, dash), &first) ||
          !absl::SimpleAtoi(part.substr(dash + 1), &last) || first <= 0 || last < first) {
        return InvalidArgument("INVALID_REQUEST",
                               Quote(part) + " is not a command's id, such as 12 or 12-40");
      }
      if (last - first >= kMaxCommandIds - std::ssize(ids)) {
        return InvalidArgument("LIMIT_EXCEEDED",
                               absl::StrCat("give at most ", kMaxCommandIds, " ids at a time"),
                               {{"limit", "commands"}});
      }
      for (int64_t step = 0; step <= last - first; ++step) ids.push_back(first + step);
    }
  }
  return ids;
}

v1::ListCommandsRequest CommandFilter(const std::string& owner,
                                      std::initializer_list<const char*> states) {
  v1::ListCommandsRequest request;
  request.set_owner(owner);
  for (const char* state : states) request.add_states(state);
  return request;
}

}  // namespace gpuyard::cli
