#include "client/cpp/nodes.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <thread>

#include "common/device_hint.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

// Nodes are asked for their health and load only when a call needs to know, so that an idle
// client costs a large cluster nothing.
constexpr Seconds kLookLifetime(0.5);
constexpr Seconds kLookPatience(2);
// A caller's short timeout must not make a node seem away to the pool's other callers.
constexpr Seconds kLeastSilence(0.25);
constexpr int kMostLookDoublings = 5;
constexpr size_t kLooksAtOnce = 32;
// Below this much queued work, a node's count of jobs is stale before it is read.
constexpr double kBusySeconds = 0.1;
// A job that takes its node down must not go through the whole cluster.
constexpr int kMaxMoves = 8;
constexpr Seconds kChoicePause(0.05);

absl::Status Narrow(int32_t named, std::string_view by, Task& task) {
  if (task.value_or(named) != named) {
    return InvalidArgument("INVALID_DEVICE",
                           absl::StrCat(Quote(by), " is on /task:", named,
                                        ", and the rest of the request on /task:", *task,
                                        "; one graph stays on one node, so make a job for each"));
  }
  task = named;
  return absl::OkStatus();
}

absl::StatusOr<bool> IsServing(Connection& connection, const Call& call, const char* service) {
  absl::StatusOr<bool> serving;
  RETURN_IF_ERROR(connection.Try(call, [&](const Attempt& attempt) {
    return (serving = connection.channel().IsServing({attempt.call, attempt.link}, service))
        .status();
  }));
  return serving;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Nodes>> Nodes::Open(std::string_view address,
                                                   const ConnectOptions& options,
                                                   const Call& call) {
  return Open(address, options, nullptr, call);
}

absl::StatusOr<std::shared_ptr<Nodes>> Nodes::Start(const LocalOptions& server,
                                                    const ConnectOptions& options,
                                                    const Call& call) {
  ASSIGN_OR_RETURN(auto process, PrivateServer::Start(server, call));
  const std::string address = process->address();
  return Open(address, options, std::move(process), call);
}

absl::StatusOr<std::shared_ptr<Nodes>> Nodes::Open(std::string_view address,
                                                   const ConnectOptions& options,
                                                   std::unique_ptr<PrivateServer> server,
                                                   const Call& call) {
  ASSIGN_OR_RETURN(std::vector<Address> addresses, ResolveAddress(address, call));
  if (!(options.connect_timeout.count() > 0)) {
    return InvalidArgument("INVALID_REQUEST", "connect_timeout must be above zero");
  }
  auto pool = std::make_shared<Nodes>();
  pool->address_ = AddressOrDefault(address);
  pool->connect_timeout_ = options.connect_timeout;
  for (Address& one : addresses) {
    const Task task = addresses.size() > 1 ? Task(pool->size()) : Task();
    pool->members_.push_back(
        {std::make_shared<Connection>(std::move(one), task, options, std::exchange(server, {}))});
  }
  if (!pool->is_cluster()) {
    RETURN_IF_ERROR(pool->at(0).Open(call.Within(options.connect_timeout)));
    return pool;
  }
  pool->LookAtAll(call, options.connect_timeout, Asking::kAlways);
  if (call.stop().stop_requested()) return call.Check();
  RETURN_IF_ERROR(pool->Refusal());
  if (std::ranges::all_of(pool->members_, [](const Member& node) { return !node.error.ok(); })) {
    return pool->NoneServes();
  }
  return pool;
}

void Nodes::Look(const Call& whole, Member& node, Seconds patience, Asking asking) {
  // The other half of the caller's time is for the nodes that answer.
  patience = std::min(patience, whole.remaining() / 2);
  {
    const std::lock_guard lock(mutex_);
    if (asking == Asking::kIfDue && Clock::now() < node.next_look) return;
    node.next_look = After(patience);  // Other threads go by what is known meanwhile.
  }
  const Call call = Call(patience, whole.stop()).WithoutRetries();
  v1::GetServerResponse server;
  const auto ask = [&]() -> absl::StatusOr<Fitness> {
    Connection& connection = *node.connection;
    RETURN_IF_ERROR(connection.Open(call));
    RETURN_IF_ERROR(connection.Send(call, v1::GetServerRequest(), &server));
    ASSIGN_OR_RETURN(const bool has_gpu, IsServing(connection, call, "gpu"));
    if (has_gpu) return Fitness::kFit;
    ASSIGN_OR_RETURN(const bool serves, IsServing(connection, call, ""));
    return serves ? Fitness::kWithoutGpu : Fitness::kStopping;
  };
  const absl::StatusOr<Fitness> fitness = ask();
  std::unique_lock lock(mutex_);
  if (!fitness.ok()) {
    if (absl::IsCancelled(call.Check())) return;
    const bool known = node.fitness != Fitness::kAway || !node.error.ok();
    if (known && !call.Check().ok()) {
      node.silence += patience;
      if (node.silence < kLeastSilence) return;
    }
    lock.unlock();
    return MarkAway(node, fitness.status());
  }
  node.silence = {};
  node.fitness = *fitness;
  node.error = absl::OkStatus();
  node.others_jobs =
      server.queued_seconds() < kBusySeconds ? 0 : std::max(0, server.jobs() - node.running);
  node.server = std::move(server);
  node.next_look = After(kLookLifetime);
  node.failed_looks = 0;
}

void Nodes::MarkAway(Member& node, const absl::Status& error) {
  const std::lock_guard lock(mutex_);
  node.fitness = Fitness::kAway;
  node.error = absl::IsDeadlineExceeded(error) ? DoesNotAnswer(*node.connection) : error;
  node.next_look = After(kLookLifetime * (1 << std::min(node.failed_looks++, kMostLookDoublings)));
}

absl::Status Nodes::DoesNotAnswer(const Connection& node) {
  return MakeError(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                   absl::StrCat(node.address(), " does not answer"), {{"address", node.address()}});
}

void Nodes::SideBySide(absl::FunctionRef<void(int32_t task)> action) const {
  std::atomic<int32_t> next = 0;
  std::vector<std::jthread> threads(std::min(size(), kLooksAtOnce));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int32_t task = next++; std::cmp_less(task, size()); task = next++) action(task);
    });
  }
}

void Nodes::LookAtAll(const Call& whole, Seconds patience, Asking asking) {
  SideBySide([&](int32_t task) { Look(whole, members_[task], patience, asking); });
}

absl::Status Nodes::Refusal() {
  const std::lock_guard lock(mutex_);
  for (const Member& node : members_) {
    const std::string reason = ErrorReason(node.error);
    if (reason == "SERVER_CHANGED" || reason == "BAD_CLIENT_KEY") return node.error;
  }
  return absl::OkStatus();
}

absl::Status Nodes::NoneServes() {
  const std::lock_guard lock(mutex_);
  const auto failed =
      std::ranges::find_if(members_, [](const Member& it) { return !it.error.ok(); });
  const std::string context = absl::StrCat("none of the ", size(), " nodes serves");
  if (failed != members_.end()) return WithContext(failed->error, context);
  return MakeError(absl::StatusCode::kUnavailable, "SHUTTING_DOWN",
                   absl::StrCat(context, ": they are shutting down"));
}

absl::Status Nodes::FollowHint(std::string_view hint, Task& task) const {
  if (!is_cluster() || !absl::StrContainsIgnoreCase(hint, "task")) return absl::OkStatus();
  // The server says what is wrong with a hint, and names the node that has it.
  const absl::StatusOr<DeviceHint> parsed = ParseDeviceHint(hint);
  if (!parsed.ok() || !parsed->task.has_value()) return absl::OkStatus();
  if (std::cmp_less(*parsed->task, size())) return Narrow(*parsed->task, hint, task);
  return MakeError(absl::StatusCode::kFailedPrecondition, "DEVICE_NOT_FOUND",
                   absl::StrCat(Quote(hint), " names no node; the last is /task:", size() - 1),
                   {{"device", std::string(hint)}});
}

absl::Status Nodes::FollowId(const Call& call, std::string_view id, Task& task) {
  if (!is_cluster()) return absl::OkStatus();
  for (const bool afresh : {false, true}) {
    if (afresh) LookAtAll(call, kLookPatience, Asking::kAlways);
    const std::lock_guard lock(mutex_);
    for (const Member& node : members_) {
      const std::string& prefix = node.server.node_id();
      if (!prefix.empty() && id.starts_with(prefix)) {
        return Narrow(node.connection->task().value_or(0), id, task);
      }
    }
  }
  RETURN_IF_ERROR(WaitingFor(call.Check(), "the nodes of the cluster to answer"));
  const std::lock_guard lock(mutex_);
  for (const Member& node : members_) {
    if (!node.server.node_id().empty()) continue;
    return WithContext(node.error, absl::StrCat(Quote(id), " is from no node that answers"));
  }
  return absl::OkStatus();  // Any node will say that it has no such thing.
}

absl::StatusOr<Task> Nodes::TaskOfJob(const Call& call, const GraphState& graph,
                                      const Inputs& inputs, const RunOptions& options) {
  Task task;
  if (!is_cluster()) return task;
  RETURN_IF_ERROR(FollowHint(options.default_device, task));
  for (const v1::Node& node : graph.message.nodes())
    RETURN_IF_ERROR(FollowHint(node.device(), task));
  for (const auto& [name, value] : inputs) {
    if (const auto* resident = std::get_if<ResidentTensor>(&value)) {
      RETURN_IF_ERROR(FollowId(call, resident->id(), task));
    }
  }
  return task;
}

absl::StatusOr<Connection*> Nodes::OwnerOf(const Call& call, std::string_view id) {
  Task task;
  RETURN_IF_ERROR(FollowId(call, id, task));
  return Choose(call, task);
}

std::vector<Nodes::Member*> Nodes::DrawTwo(Preference preference) {
  const std::lock_guard lock(mutex_);
  std::pair best(false, Fitness::kAway);
  std::vector<Member*> fittest;
  for (Member& node : members_) {
    if (node.fitness < Fitness::kWithoutGpu) continue;
    const bool preferred =
        preference == Preference::kThisMachine &&
        (node.connection->HasSession() || ServesOnThisMachine(node.server.instance_id()));
    const std::pair rank(preferred, node.fitness);
    if (rank > best) {
      best = rank;
      fittest.clear();
    }
    if (rank == best) fittest.push_back(&node);
  }
  std::vector<Member*> two;
  std::ranges::sample(fittest, std::back_inserter(two), 2, random_);
  return two;
}

absl::StatusOr<Connection*> Nodes::Choose(const Call& call, Task task, Preference preference) {
  if (!is_cluster() || task.has_value()) return &at(task.value_or(0));
  for (const Clock::time_point give_up_at = After(connect_timeout_);;) {
    std::unique_lock lock(mutex_);
    Member& any = members_[random_() % size()];  // So that a node that has come back is found.
    lock.unlock();
    Look(call, any, kLookPatience, Asking::kIfDue);
    const std::vector<Member*> two = DrawTwo(preference);
    for (Member* node : two) Look(call, *node, kLookPatience, Asking::kIfDue);
    if (!two.empty()) {
      lock.lock();
      Member* best = std::ranges::max(two, {}, [](const Member* node) {
        return std::tuple(node->fitness, -node->running - node->others_jobs, -node->chosen);
      });
      if (best->fitness < Fitness::kWithoutGpu) continue;
      ++best->chosen;
      return best->connection.get();
    }
    if (Clock::now() > give_up_at) return NoneServes();
    RETURN_IF_ERROR(call.Sleep(kChoicePause, "a node of the cluster to serve"));
    LookAtAll(call, kLookPatience, Asking::kAlways);
  }
}

absl::Status Nodes::OnOne(const Call& call, Task task, Action action) {
  if (!is_cluster()) return action(at(0), call);
  for (int moves = 0;; ++moves) {
    ASSIGN_OR_RETURN(Connection* const connection, Choose(call, task));
    Member& node = members_[connection->task().value_or(0)];
    const auto count = [&](int change) {
      const std::lock_guard lock(mutex_);
      node.running += change;
    };
    count(1);
    const absl::Cleanup uncount = [&] { count(-1); };
    absl::Status status = action(*connection, task.has_value() ? call : call.WithoutRetries());
    if (task.has_value() || moves == kMaxMoves) return status;
    if (!absl::IsUnavailable(status) && ErrorReason(status) != "OVERLOADED") return status;
    if (absl::IsUnavailable(status)) MarkAway(node, status);
  }
}

absl::Status Nodes::OnEach(const Call& call, Action action, std::vector<ServerInfo>* away) {
  if (!is_cluster()) return action(at(0), call);
  // The user may have put a refusal right since the last look.
  LookAtAll(call, kLookPatience, Refusal().ok() ? Asking::kIfDue : Asking::kAlways);
  RETURN_IF_ERROR(WaitingFor(call.Check(), "the nodes of the cluster to answer"));
  RETURN_IF_ERROR(Refusal());
  bool answered = false;
  for (Member& node : members_) {
    if (InfoOf(node).state != "unreachable") {
      const absl::Status status = action(*node.connection, call.WithoutRetries());
      answered = answered || status.ok();
      if (status.ok()) continue;
      if (!absl::IsUnavailable(status)) return status;
      MarkAway(node, status);
    }
    if (away != nullptr) away->push_back(InfoOf(node));
  }
  return answered ? absl::OkStatus() : NoneServes();
}

ServerInfo Nodes::InfoOf(const Member& node) {
  const std::lock_guard lock(mutex_);
  const char* state = node.fitness == Fitness::kStopping ? "stopping" : "serving";
  return {.task = node.connection->task().value_or(0),
          .address = node.connection->address(),
          .state = node.fitness == Fitness::kAway ? "unreachable" : state,
          .state_cause = std::string(node.error.message()),
          .version = node.server.version(),
          .node_id = node.server.node_id(),
          .user = node.server.user(),
          .role = node.server.role(),
          .jobs = node.server.jobs(),
          .queued_seconds = node.server.queued_seconds()};
}

std::vector<ServerInfo> Nodes::Describe(const Call& call) {
  LookAtAll(call, connect_timeout_, Asking::kAlways);
  std::vector<ServerInfo> servers;
  servers.reserve(size());
  for (const Member& node : members_) servers.push_back(InfoOf(node));
  return servers;
}

}  // namespace gpuyard::internal
