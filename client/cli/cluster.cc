// gpuyard cluster: one server on each node of a Slurm allocation (docs/cluster.md).

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/strings/substitute.h>

#include <iostream>

#include "client/cli/access_folder.h"
#include "client/cli/commands.h"
#include "client/cli/session.h"
#include "client/cli/slurm.h"
#include "client/cli/status_json.h"
#include "client/cli/text_files.h"
#include "client/cpp/call.h"
#include "client/cpp/private_server.h"
#include "common/state_folder.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kSlurmPollTime(0.5);
// For ending the allocation of a cluster that did not come up in time.
constexpr Seconds kLeastCancelTime(2);
// More than the servers' default --drain-timeout.
constexpr int kDrainSeconds = 45;

// $0 is the cluster's folder. A node that dies leaves the others running.
constexpr char kJobScript[] = R"(#!/bin/sh
cd $0 || exit
exec srun --ntasks-per-node=1 --whole --no-kill --kill-on-bad-exit=0 --wait=0 \
  $${SLURM_CPUS_PER_TASK:+--cpus-per-task="$$SLURM_CPUS_PER_TASK"} --output=run/%t.log sh run/node.sh
)";

// $0 is the server with its flags. Slurm has set CUDA_VISIBLE_DEVICES, and counts in PCI order.
constexpr char kNodeScript[] = R"(echo "node $$SLURMD_NODENAME"
export CUDA_DEVICE_ORDER=PCI_BUS_ID
exec $0 --listen tls:0.0.0.0:0 --access-dir "$$PWD/run/access" \
  --state-dir "$$PWD/state/$$SLURM_PROCID" --cpu-threads "$$SLURM_CPUS_ON_NODE"
)";

struct ClusterFlags {
  std::string name = "default";
  std::string parent;
  std::optional<int64_t> nodes;
  std::optional<int64_t> gpus_per_node;
  std::string config;
  std::vector<std::string> sbatch_options;
};

// The rest of the first whole line that starts with `prefix`.
std::optional<std::string> LineAfter(std::string_view text, std::string_view prefix) {
  for (std::string_view line : absl::StrSplit(text.substr(0, text.rfind('\n') + 1), '\n')) {
    if (absl::ConsumePrefix(&line, prefix)) return std::string(line);
  }
  return std::nullopt;
}

class Cluster {
 public:
  Cluster(const CommonFlags& common, const ClusterFlags& flags)
      : common_(common),
        flags_(flags),
        call_(common.timeout, StopOnInterrupt()),
        folder_(std::filesystem::absolute(flags.parent.empty()
                                              ? DefaultStateFolder() / "clusters"
                                              : std::filesystem::path(flags.parent)) /
                flags.name),
        job_name_("gpuyard-" + flags.name) {}

  absl::Status Up() {
    ASSIGN_OR_RETURN(const Allocation earlier, Find());
    if (!earlier.state.empty()) {
      return absl::AlreadyExistsError(
          absl::StrCat("cluster ", flags_.name, " is already Slurm's job ", job_id_,
                       "; end it with `gpuyard cluster down`, or give this one a --name"));
    }
    ASSIGN_OR_RETURN(const Json credentials, WriteFiles());
    RETURN_IF_ERROR(Submit());
    // Nobody could use an allocation that has no connection file.
    absl::Cleanup cancel = [this] { Abandon(); };
    RETURN_IF_ERROR(CreatePrivateFile(folder_ / "run/job_id", job_id_));
    ASSIGN_OR_RETURN(const std::vector<std::string> addresses, AwaitServers());
    Json file = {{"addresses", addresses}};
    file.update(credentials);
    RETURN_IF_ERROR(CreatePrivateFile(connection_file(), file.dump(2) + "\n"));
    std::move(cancel).Cancel();
    return Status();
  }

  absl::Status Status() {
    ASSIGN_OR_RETURN(const Allocation job, Find());
    if (job.state.empty()) {
      return MakeError(
          absl::StatusCode::kNotFound, "CLUSTER_NOT_FOUND",
          absl::StrCat("cluster ", flags_.name, " is not up; see `gpuyard cluster up`"));
    }
    const auto nodes = internal::Nodes::Open(connection_file(), {}, call_);
    const std::vector<ServerInfo> servers =
        nodes.ok() ? (*nodes)->Describe(call_) : std::vector<ServerInfo>();
    if (common_.json) {
      std::cout << Dump({{"name", flags_.name},
                         {"job_id", job_id_},
                         {"state", job.state},
                         {"time_left", job.time_left},
                         {"connection_file", connection_file()},
                         {"servers", ServersJson(servers)}})
                << '\n';
      return absl::OkStatus();
    }
    std::cout << "Cluster " << flags_.name << " is Slurm's job " << job_id_ << ": " << job.state
              << " " << job.detail << ", time left " << job.time_left << ".\n"
              << servers;
    if (nodes.ok()) std::cout << "export GPUYARD_ADDRESS=" << ShellWord(connection_file()) << '\n';
    return job.state == "RUNNING" ? nodes.status() : absl::OkStatus();
  }

  absl::Status Down() {
    ASSIGN_OR_RETURN(Allocation job, Find());
    const bool was_up = !job.state.empty();
    if (job.state == "RUNNING")
      RunSlurm({"scancel", "--signal=TERM", job_id_}, call_).IgnoreError();
    const auto drained = internal::After(Seconds(job.state == "RUNNING" ? kDrainSeconds : 0));
    while (job.state == "RUNNING" && internal::Clock::now() < drained) {
      RETURN_IF_ERROR(call_.Sleep(kSlurmPollTime, "the servers to finish their jobs"));
      ASSIGN_OR_RETURN(job, Find());
    }
    if (!job.state.empty() && job.state != "COMPLETING") {
      RETURN_IF_ERROR(RunSlurm({"scancel", job_id_}, call_).status());
    }
    std::error_code ignored;
    for (const char* part : {"cluster.json", "run/access", "run/job_id"}) {
      std::filesystem::remove_all(folder_ / part, ignored);
    }
    std::cout << (common_.json ? Dump({{"name", flags_.name}, {"was_up", was_up}})
                               : absl::StrCat("Cluster ", flags_.name,
                                              was_up ? " is down." : " was not up."))
              << '\n';
    return absl::OkStatus();
  }

 private:
  std::string connection_file() const { return folder_ / "cluster.json"; }

  absl::StatusOr<Allocation> Find() {
    if (job_id_.empty()) {
      ASSIGN_OR_RETURN(job_id_, ReadTextFile(folder_ / "run/job_id"));
    }
    return job_id_.empty() ? Allocation() : FindAllocation(job_id_, job_name_, call_);
  }

  // Gives the credentials, which are new for each allocation.
  absl::StatusOr<Json> WriteFiles() const {
    std::error_code ignored;
    std::filesystem::remove_all(folder_ / "run", ignored);
    std::filesystem::remove(connection_file(), ignored);
    ASSIGN_OR_RETURN(const AccessFolder access, AccessFolder::Open(folder_ / "run/access"));
    const std::filesystem::path program = internal::FindServerProgram();
    std::string server =
        ShellWord((program.has_parent_path() ? absolute(program) : program).string());
    if (!flags_.config.empty()) {
      absl::StrAppend(&server, " --config ",
                      ShellWord(std::filesystem::absolute(flags_.config).string()));
    }
    RETURN_IF_ERROR(
        CreatePrivateFile(folder_ / "run/node.sh", absl::Substitute(kNodeScript, server)));
    RETURN_IF_ERROR(CreatePrivateFile(folder_ / "run/job.sh",
                                      absl::Substitute(kJobScript, ShellWord(folder_.string()))));
    return access.Add("cluster", Role::kAdmin, /*with_token=*/true);
  }

  absl::Status Submit() {
    // The caller's options come later, and so win, except for those that `up` relies on.
    std::vector<std::string> words = {
        "sbatch", "--no-kill", "--no-requeue", absl::StrCat("--signal=TERM@", kDrainSeconds),
        absl::StrCat("--gres=gpu:", flags_.gpus_per_node.value_or(1))};
    words.insert(words.end(), flags_.sbatch_options.begin(), flags_.sbatch_options.end());
    words.insert(words.end(),
                 {"--parsable", "--ntasks-per-node=1", "--job-name=" + job_name_,
                  absl::StrCat("--nodes=", flags_.nodes.value_or(1)), "--chdir=" + folder_.string(),
                  "--output=run/slurm.log", folder_ / "run/job.sh"});
    const absl::StatusOr<std::string> printed = RunSlurm(words, call_);
    if (printed.ok()) {
      job_id_ = printed->substr(0, printed->find(';'));
    } else if (absl::IsDeadlineExceeded(printed.status())) {
      // Without its script, a job whose id nobody knows ends as soon as it starts.
      std::error_code ignored;
      std::filesystem::remove(folder_ / "run/node.sh", ignored);
      Say("warning", absl::StrCat("Slurm may still queue a job named ", job_name_,
                                  ", which will end at once; `squeue --me` shows it"));
    }
    return printed.status();
  }

  void Abandon() const {
    const internal::Call call(common_.timeout.has_value()
                                  ? std::optional(std::max(call_.remaining(), kLeastCancelTime))
                                  : std::nullopt,
                              {});
    if (RunSlurm({"scancel", job_id_}, call).ok()) return;
    Say("warning", absl::StrCat("Slurm's job ", job_id_,
                                " may still be there; end it with `gpuyard cluster down`"));
  }

  absl::Status DidNotStart(const std::filesystem::path& log) const {
    constexpr size_t kShownBytes = 600;
    const std::string text = ReadTextFile(log).value_or("");
    return MakeError(absl::StatusCode::kFailedPrecondition, "SERVER_DID_NOT_START",
                     text.empty()
                         ? absl::StrCat("Slurm's job ", job_id_,
                                        " ended and wrote nothing; the nodes must share ",
                                        folder_.string(), ", which --dir moves")
                         : absl::StrCat("a server did not start, and ", log.string(), " ends: ",
                                        absl::StripAsciiWhitespace(text.substr(
                                            text.size() - std::min(text.size(), kShownBytes)))));
  }

  absl::StatusOr<std::vector<std::string>> AwaitServers() {
    constexpr Seconds kStartPatience(300);
    std::vector<std::string> addresses;
    std::string told;
    internal::Clock::time_point give_up_at = internal::After(kStartPatience);
    while (std::ssize(addresses) < flags_.nodes) {
      const std::filesystem::path log = folder_ / absl::StrCat("run/", addresses.size(), ".log");
      ASSIGN_OR_RETURN(const std::string text, ReadTextFile(log));
      if (const auto port = LineAfter(text, "listening on 0.0.0.0")) {
        ASSIGN_OR_RETURN(const std::string host,
                         NodeAddress(LineAfter(text, "node ").value_or(""), call_));
        addresses.push_back(host + *port);
        continue;
      }
      ASSIGN_OR_RETURN(const Allocation job, Find());
      if (job.state == "PENDING" || job.state == "CONFIGURING") {
        give_up_at = internal::After(kStartPatience);
        if (job.detail != "(None)" && std::exchange(told, job.detail) != job.detail) {
          Say("waiting",
              absl::StrCat("Slurm's job ", job_id_, " ", job.detail, "; Ctrl-C cancels it"));
        }
      }
      if (job.state.empty() || LineAfter(text, "gpuyard-server: ") ||
          internal::Clock::now() > give_up_at) {
        std::error_code ignored;
        return DidNotStart(exists(log, ignored) ? log : folder_ / "run/slurm.log");
      }
      RETURN_IF_ERROR(call_.Sleep(kSlurmPollTime,
                                  job.state == "RUNNING"
                                      ? "the servers to start"
                                      : absl::StrCat("Slurm's job ", job_id_, " ", job.detail)));
    }
    return addresses;
  }

  const CommonFlags& common_;
  const ClusterFlags& flags_;
  const internal::Call call_;
  const std::filesystem::path folder_;
  const std::string job_name_;
  std::string job_id_;
};

}  // namespace

void AddClusterCommands(Command program) {
  auto& flags = program.Keep<ClusterFlags>();
  const Command group = program.Add("cluster", "Run a server on each node of a Slurm allocation");
  const auto set_name = [&flags](const std::string& name) {
    flags.name = name;
    return CheckUserName(name).ok() ? absl::OkStatus()
                                    : absl::InvalidArgumentError("use letters, digits and ._-");
  };
  const auto declare = [&](const char* name, const char* description, auto action) {
    const Command command =
        group.Add(name, description, [&flags, action](const CommonFlags& common) {
          Cluster cluster(common, flags);
          return (cluster.*action)();
        });
    command.Parsed("--name", "NAME", set_name, "Which of your clusters (default: default)");
    command.Text("--dir", "DIR", flags.parent,
                 "A folder that the nodes share (default: clusters in the state folder)");
    return command;
  };
  const Command up = declare("up", "Start one, and write its connection file", &Cluster::Up);
  up.Count("--nodes", flags.nodes, "How many nodes").Required();
  up.Count("--gpus-per-node", flags.gpus_per_node, "How many GPUs on each").Required();
  up.Text("--config", "FILE", flags.config, "A config file for the servers");
  up.Rest(flags.sbatch_options, "Usage: gpuyard cluster up [OPTIONS] [-- SBATCH OPTIONS...]",
          /*required=*/false);
  declare("status", "Show the allocation and its servers", &Cluster::Status);
  declare("down", "Drain the servers, and end the allocation", &Cluster::Down);
}

}  // namespace gpuyard::cli
