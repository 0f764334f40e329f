#include "server/api/command_messages.h"
#include "server/api/grpc/services.h"
#include "server/api/lease_messages.h"
#include "server/service/from_proto.h"

namespace gpuyard::server {
namespace {

// A token proves a name, but not that its holder may use the account of that name.
absl::Status RequireLocalSession(const Caller& caller) {
  if (caller.session != nullptr) return absl::OkStatus();
  return MakeError(absl::StatusCode::kPermissionDenied, "NOT_LOCAL_USER",
                   "only an account on the server's machine can add or run commands, and a token "
                   "or a guest's key cannot; run `gpuyard queue` there, for example through ssh");
}

absl::StatusOr<ProcessIdentity> ReadCommandProcess(std::string_view field,
                                                   const v1::ProcessIdentity& message) {
  constexpr size_t kMaxBootIdBytes = 100;
  if (message.pid() <= 0 || message.boot_id().size() > kMaxBootIdBytes) {
    return InvalidArgument("INVALID_REQUEST", absl::StrCat(field, " must name a process"));
  }
  return ProcessIdentity{message.boot_id(), message.pid_namespace(), message.pid(),
                         message.start_time()};
}

class CommandService final : public v1::CommandService::CallbackService {
 public:
  explicit CommandService(const Parts& parts) : parts_(parts), queue_(parts.commands) {}

  grpc::ServerUnaryReactor* GetQueue(grpc::CallbackServerContext* context,
                                     const v1::GetQueueRequest* /*request*/,
                                     v1::GetQueueResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller& caller) {
      response->set_queue_id(parts_.node_id);
      response->set_user(caller.user);
      response->set_local(caller.session != nullptr);
      for (const auto& [name, count] : queue_.CountByUser()) {
        v1::UserQueue& user = *response->add_users();
        user.set_user(name);
        user.set_waiting(count.waiting);
        user.set_running(count.running);
        user.set_stalled(count.stalled);
      }
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* ListCommands(grpc::CallbackServerContext* context,
                                         const v1::ListCommandsRequest* request,
                                         v1::ListCommandsResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kViewer, [=, this](const Caller& caller) {
      return WriteCommandPage(*request, queue_, caller, *response);
    });
  }

  grpc::ServerUnaryReactor* GetCommand(grpc::CallbackServerContext* context,
                                       const v1::GetCommandRequest* request,
                                       v1::GetCommandResponse* response) override {
    return Begin(context, Role::kViewer, [=, this](const Caller& caller, const Done& done) {
      Clock::duration wait{};
      if (request->wait().seconds() != 0 || request->wait().nanos() != 0) {
        ASSIGN_OR_RETURN(wait, ReadDuration("wait", request->wait()));
      }
      return queue_.AwaitEnd(request->id(), wait, request->until_cancelled(), [=, this] {
        const absl::StatusOr<const CommandRecord*> command = queue_.Get(request->id());
        if (command.ok()) DescribeCommand(**command, queue_, caller, *response->mutable_command());
        done(command.status());
      });
    });
  }

  grpc::ServerUnaryReactor* CancelCommands(grpc::CallbackServerContext* context,
                                           const v1::CancelCommandsRequest* request,
                                           v1::CancelCommandsResponse* response) override {
    return Begin(context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
      if (std::cmp_greater(request->ids_size(), CommandQueue::kMaxUnfinishedPerUser)) {
        return InvalidArgument("LIMIT_EXCEEDED",
                               absl::StrCat("one call can cancel at most ",
                                            CommandQueue::kMaxUnfinishedPerUser, " commands"),
                               {{"limit", "commands"}});
      }
      const std::vector<int64_t> ids(request->ids().begin(), request->ids().end());
      queue_.Cancel(ForLeases(caller), ids, [=, this](const absl::Status& status) {
        const std::map<int64_t, CommandRecord>& all = queue_.List();
        for (const int64_t id : ids) {
          if (!status.ok() || !all.contains(id)) continue;
          DescribeCommand(all.at(id), queue_, caller, *response->add_commands());
        }
        done(status);
      });
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* AddCommands(grpc::CallbackServerContext* context,
                                        const v1::AddCommandsRequest* request,
                                        v1::AddCommandsResponse* response) override {
    // A sweep is read here, off the loop.
    const absl::Status parsed = ParsingError(request->unknown_fields());
    const auto specs = std::make_shared<absl::StatusOr<std::vector<CommandSpec>>>(
        parsed.ok() ? ReadCommandSpecs(*request) : parsed);
    return Begin(context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
      RETURN_IF_ERROR(RequireLocalSession(caller));
      RETURN_IF_ERROR(specs->status());
      queue_.Add(ForLeases(caller), request->spool(), *std::move(*specs),
                 [=](const absl::Status& status, const std::vector<int64_t>& ids) {
                   response->mutable_ids()->Assign(ids.begin(), ids.end());
                   done(status);
                 });
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* PollCommands(grpc::CallbackServerContext* context,
                                         const v1::PollCommandsRequest* request,
                                         v1::PollCommandsResponse* response) override {
    return Begin(context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
      RETURN_IF_ERROR(RequireLocalSession(caller));
      ASSIGN_OR_RETURN(const ProcessIdentity runner,
                       ReadCommandProcess("runner", request->runner()));
      queue_.Poll(caller.user, request->spool(), runner, request->version(),
                  [=, this](const RunnerWork& work) {
                    for (const CommandRecord* command : work.commands) {
                      DescribeCommand(*command, queue_, caller, *response->add_commands());
                    }
                    response->set_unfinished(work.unfinished);
                    response->set_version(work.version);
                    response->set_queue_id(parts_.node_id);
                    done(absl::OkStatus());
                  });
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* StartCommand(grpc::CallbackServerContext* context,
                                         const v1::StartCommandRequest* request,
                                         v1::StartCommandResponse* response) override {
    return Begin(context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
      RETURN_IF_ERROR(RequireLocalSession(caller));
      ASSIGN_OR_RETURN(const ProcessIdentity supervisor,
                       ReadCommandProcess("supervisor", request->supervisor()));
      queue_.Start(caller.user, request->id(), supervisor,
                   [=, this](const absl::Status& status, const RunnerQueue::Grant& grant) {
                     if (!status.ok()) return done(status);
                     v1::Lease& lease = *response->mutable_lease();
                     lease = DescribeLease(grant.lease, parts_.leases, ViewerOf(caller));
                     lease.set_key(grant.key);
                     done(status);
                   });
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* FinishCommand(grpc::CallbackServerContext* context,
                                          const v1::FinishCommandRequest* request,
                                          v1::FinishCommandResponse* /*response*/) override {
    return Begin(context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
      RETURN_IF_ERROR(RequireLocalSession(caller));
      ASSIGN_OR_RETURN(CommandResult result, ReadCommandResult(*request));
      queue_.Finish(caller.user, request->id(), std::move(result), done);
      return absl::OkStatus();
    });
  }

 private:
  // An error from `begin` ends the call. Otherwise `begin` sees to its end.
  grpc::ServerUnaryReactor* Begin(grpc::CallbackServerContext* context, Role needed,
                                  std::function<absl::Status(const Caller&, const Done&)> begin) {
    return BeginOnLoop(parts_, context, needed,
                       [begin = std::move(begin)](const Caller& caller, const Done& done) {
                         if (const absl::Status status = begin(caller, done); !status.ok()) {
                           done(status);
                         }
                       });
  }

  const Parts& parts_;
  CommandQueue& queue_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeCommandService(const Parts& parts) {
  return std::make_unique<CommandService>(parts);
}

}  // namespace gpuyard::server
