// The servers of a Pool: one, or the nodes of a cluster (docs/cluster.md).
#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <random>

#include "client/cpp/connection.h"
#include "client/cpp/graph_state.h"
#include "common/status_macros.h"
#include "gpuyard/job.h"
#include "gpuyard/status.h"

namespace gpuyard::internal {

// The node that a call must go to. Empty if any will do.
using Task = std::optional<int32_t>;

// Thread-safe.
class Nodes {
 public:
  using Action = absl::FunctionRef<absl::Status(Connection&, const Call&)>;

  // Which healthy nodes to choose among, if there are any such.
  enum class Preference : uint8_t { kNone, kThisMachine };

  // Each fails unless a server answers. The second starts a private one, which the pool owns.
  static absl::StatusOr<std::shared_ptr<Nodes>> Open(std::string_view address,
                                                     const ConnectOptions& options,
                                                     const Call& call);
  static absl::StatusOr<std::shared_ptr<Nodes>> Start(const LocalOptions& server,
                                                      const ConnectOptions& options,
                                                      const Call& call);

  const std::string& address() const { return address_; }
  bool is_cluster() const { return members_.size() > 1; }
  size_t size() const { return members_.size(); }
  Connection& at(int32_t task) const { return *members_[task].connection; }

  // Each narrows `task` to the node that its argument names, and fails if it was another.
  absl::Status FollowHint(std::string_view hint, Task& task) const;
  absl::Status FollowId(const Call& call, std::string_view id, Task& task);
  absl::StatusOr<Task> TaskOfJob(const Call& call, const GraphState& graph, const Inputs& inputs,
                                 const RunOptions& options);

  // The node that made a job, a tensor or a lease.
  absl::StatusOr<Connection*> OwnerOf(const Call& call, std::string_view id);
  // The less loaded of two healthy nodes, unless `task` says which.
  absl::StatusOr<Connection*> Choose(const Call& call, Task task,
                                     Preference preference = Preference::kNone);

  // Chooses, and chooses again if that node goes away. So `action` must be safe to repeat.
  absl::Status OnOne(const Call& call, Task task, Action action);
  // Skips the nodes that are away, and lists them in `away`. Fails if all are.
  absl::Status OnEach(const Call& call, Action action, std::vector<ServerInfo>* away = nullptr);

  // OnOne, for a job.
  template <typename Outcome, typename Work>
  absl::StatusOr<Outcome> Perform(const GraphState& graph, const Inputs& inputs,
                                  const RunOptions& options, const Call& whole, const Work& work) {
    if (!is_cluster()) return work(at(0), whole);
    ASSIGN_OR_RETURN(const Task task, TaskOfJob(whole, graph, inputs, options));
    absl::StatusOr<Outcome> outcome;
    RETURN_IF_ERROR(OnOne(whole, task, [&](Connection& node, const Call& call) {
      return (outcome = work(node, call)).status();
    }));
    return outcome;
  }

  // OnEach, for a listing. `read` gets each page, and may take its contents.
  template <typename Page, typename Request, typename Read>
  absl::Status ReadPages(const Call& whole, Request request, const Read& read,
                         std::vector<ServerInfo>* away = nullptr) {
    const auto list = [&](Connection& node, const Call& call) -> absl::Status {
      request.clear_page_token();
      do {
        Page page;
        RETURN_IF_ERROR(node.Send(call, request, &page));
        RETURN_IF_ERROR(read(node, page));
        request.set_page_token(page.next_page_token());
      } while (!request.page_token().empty());
      return absl::OkStatus();
    };
    return OnEach(whole, list, away);
  }

  // Asks all nodes side by side, and gives their answers by task. A node that does not answer
  // within the connect timeout gives UNAVAILABLE.
  template <typename Answer, typename Ask>
  std::vector<absl::StatusOr<Answer>> AskAll(const Call& whole, const Ask& ask) {
    std::vector<absl::StatusOr<Answer>> answers(size());
    SideBySide([&](int32_t task) {
      answers[task] = ask(at(task), whole.Within(connect_timeout_).WithoutRetries());
      if (absl::IsDeadlineExceeded(answers[task].status()) && whole.Check().ok()) {
        answers[task] = DoesNotAnswer(at(task));
      }
    });
    return answers;
  }

  // Asks each node now.
  std::vector<ServerInfo> Describe(const Call& call);

 private:
  // Jobs go to the best kind that there is.
  enum class Fitness : uint8_t { kAway, kStopping, kWithoutGpu, kFit };
  // Which nodes a look asks.
  enum class Asking : uint8_t { kIfDue, kAlways };

  struct Member {
    std::shared_ptr<Connection> connection;
    Fitness fitness = Fitness::kAway;
    absl::Status error;  // Why it is away.
    v1::GetServerResponse server;
    Clock::time_point next_look;
    int failed_looks = 0;
    Seconds silence{};    // How long looks have waited since it last answered.
    int running = 0;      // This pool's jobs.
    int others_jobs = 0;  // Everyone else's, if they keep it busy.
    int64_t chosen = 0;
  };

  static absl::StatusOr<std::shared_ptr<Nodes>> Open(std::string_view address,
                                                     const ConnectOptions& options,
                                                     std::unique_ptr<PrivateServer> server,
                                                     const Call& call);
  static absl::Status DoesNotAnswer(const Connection& node);
  void SideBySide(absl::FunctionRef<void(int32_t task)> action) const;
  void Look(const Call& whole, Member& node, Seconds patience, Asking asking);
  void LookAtAll(const Call& whole, Seconds patience, Asking asking);
  void MarkAway(Member& node, const absl::Status& error);
  std::vector<Member*> DrawTwo(Preference preference);
  // The error of a node that this client will not talk to, which must not pass for an outage.
  absl::Status Refusal();
  absl::Status NoneServes();
  ServerInfo InfoOf(const Member& node);

  std::string address_;
  Seconds connect_timeout_{};
  std::mutex mutex_;  // Guards the nodes' fields, and is never held during a call.
  std::deque<Member> members_;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace gpuyard::internal
