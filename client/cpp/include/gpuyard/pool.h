// A connection to a server, or a cluster of them, and its devices.
//
//   absl::StatusOr<Pool> pool = Pool::Connect();  // Or Pool::Local({.emulate_gpus = 2}).
//   if (!pool.ok()) return pool.status();
//   Node a = Input("a", DType::kFloat32);
//   absl::StatusOr<Result> result = pool->Run({{"square", MatMul(a, a)}}, {{"a", matrix}});
//
// Every method may be called from many threads at once. Copies of a Pool share the connection,
// which closes when the last Pool, PreparedGraph, ResidentTensor and Lease that use it have gone.
// errors.h reads the reason and the fields of a failure.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpuyard/call_options.h"
#include "gpuyard/command.h"
#include "gpuyard/connect_options.h"
#include "gpuyard/device.h"
#include "gpuyard/graph.h"
#include "gpuyard/job.h"
#include "gpuyard/lease.h"
#include "gpuyard/model.h"
#include "gpuyard/named_model.h"
#include "gpuyard/resident_tensor.h"
#include "gpuyard/status.h"

namespace gpuyard {

namespace internal {
class Nodes;
class PreparedState;
}  // namespace internal

struct WatchOptions {
  std::string type = {};          // "GPU" or "CPU". Empty watches both.
  Seconds interval = Seconds(1);  // How often the server looks for a change.
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

struct PutOptions {
  std::string device = {};  // A device hint.
  // As in Keep and RunOptions.
  std::string name = {};
  std::optional<Seconds> lifetime = {};
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
  std::function<void(const Progress&)> on_progress = {};
};

struct LoadOptions {
  // Whether it is spared when memory is short. Unset leaves that as it is, which at first is no.
  std::optional<bool> keep_loaded = {};
  std::optional<Seconds> timeout = {};
  std::stop_token stop = {};
};

// A graph that the server already has, with its large constants, so that a job sends only its
// inputs. If the server restarts or forgets it, the next call sends it again.
class PreparedGraph {
 public:
  absl::StatusOr<Result> Run(const Inputs& inputs = {}, const RunOptions& options = {}) const;
  absl::StatusOr<gpuyard::Plan> Plan(const Inputs& inputs = {},
                                     const RunOptions& options = {}) const;

 private:
  friend internal::Access;
  explicit PreparedGraph(std::shared_ptr<internal::PreparedState> state)
      : state_(std::move(state)) {}
  std::shared_ptr<internal::PreparedState> state_;
};

class Pool {
 public:
  // `address` is "host:port", "unix:PATH", a list of those with commas, "dns:NAME:PORT" for each
  // host of that name, or a connection file, "FILE.json". If empty it is $GPUYARD_ADDRESS, or else
  // 127.0.0.1:7460. Fails with UNAVAILABLE if no server answers there.
  static absl::StatusOr<Pool> Connect(std::string_view address = "",
                                      const ConnectOptions& options = {});
  // Starts a private server, which ends with the connection. The program is $GPUYARD_SERVER, or
  // else the gpuyard-server beside this program or on the PATH.
  static absl::StatusOr<Pool> Local(const LocalOptions& server = {},
                                    const ConnectOptions& options = {});

  const std::string& address() const;
  // Asks each server who and how it is, for up to `connect_timeout`.
  std::vector<ServerInfo> Servers() const;

  // `type` is "GPU" or "CPU". Empty lists both.
  absl::StatusOr<DeviceList> Devices(std::string_view type = "",
                                     const CallOptions& options = {}) const;
  // Calls `on_change` at once and after each change, until it returns false.
  absl::Status WatchDevices(const std::function<bool(const DeviceList&)>& on_change,
                            const WatchOptions& options = {}) const;

  // Everybody's jobs that are waiting or running, or ended lately, newest first.
  absl::StatusOr<std::vector<JobInfo>> Jobs(const JobsOptions& options = {}) const;
  // GPU-hours by user over the last `period`, or all that is stored. The heaviest user is first.
  absl::StatusOr<std::vector<UserUsage>> Usage(std::optional<Seconds> period = {},
                                               const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<UserUsage>> UsageBetween(const UsageRange& range,
                                                      const CallOptions& options = {}) const;
  // Why GPUs are idle or unfit, worst first.
  absl::StatusOr<std::vector<Finding>> Diagnose(const CallOptions& options = {}) const;
  // What a server would find if it started here now. It runs the program that Local does, which
  // then serves nothing and takes no GPU.
  static absl::StatusOr<std::vector<Finding>> DiagnoseMachine(const LocalOptions& server = {});

  absl::StatusOr<Result> Run(const Graph& graph, const Inputs& inputs = {},
                             const RunOptions& options = {}) const;
  // Says where each node would run now, and why. It sends the elements of small inputs only, and
  // ignores iteration, `keep` and `on_progress`. An Input that states its whole shape needs no
  // entry.
  absl::StatusOr<gpuyard::Plan> Plan(const Graph& graph, const Inputs& inputs = {},
                                     const RunOptions& options = {}) const;
  absl::StatusOr<PreparedGraph> Prepare(const Graph& graph, const CallOptions& options = {}) const;

  // Returns once the job is on the server's disk. It then needs no client, and survives restarts.
  absl::StatusOr<JobInfo> Submit(const Graph& graph, const Inputs& inputs = {},
                                 const RunOptions& options = {}) const;
  absl::StatusOr<JobInfo> GetJob(std::string_view id, const CallOptions& options = {}) const;
  // Waits for a detached job, and gives its result or its error. A result starts to expire once it
  // has been fetched.
  absl::StatusOr<Result> GetResult(std::string_view id, const ResultOptions& options = {}) const;
  // Stops a job, detached or not. One that has ended stays as it is.
  absl::Status CancelJob(std::string_view id, const CallOptions& options = {}) const;
  // Stops a job, and deletes its result now.
  absl::Status DeleteJob(std::string_view id, const CallOptions& options = {}) const;

  // Uploads a tensor, which any input then takes.
  absl::StatusOr<ResidentTensor> Put(const Tensor& tensor, const PutOptions& options = {}) const;
  // The resident tensors of this user, from every client.
  absl::StatusOr<std::vector<ResidentTensor>> Tensors(const CallOptions& options = {}) const;
  absl::StatusOr<ResidentTensor> GetTensor(std::string_view name,
                                           const CallOptions& options = {}) const;

  // Uploads a model ahead of its first job, unless the server has it.
  absl::StatusOr<ModelInfo> Load(const Model& model, const LoadOptions& options = {}) const;
  // The models of this user, from every client.
  absl::StatusOr<std::vector<ModelInfo>> Models(const CallOptions& options = {}) const;
  // Frees a model's memory once its jobs have ended. An id that the server lacks is no error.
  absl::Status Unload(std::string_view id, const CallOptions& options = {}) const;

  // Stores a new version under a name, and returns once that is loaded and has taken over.
  absl::StatusOr<NamedModelInfo> Publish(const Model& model, std::string_view name,
                                         const PublishOptions& options = {}) const;
  // One of this user's named models, or a shared one. Each job runs the version that is then the
  // current one, unless the name has a version, as "classifier:3" does.
  absl::StatusOr<Model> NamedModel(std::string_view name, const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<NamedModelInfo>> NamedModels(const CallOptions& options = {}) const;
  absl::StatusOr<NamedModelInfo> UpdateModel(std::string_view name,
                                             const UpdateModelOptions& options) const;
  // Makes "NAME:VERSION" the current version once it is loaded. "NAME" means the one before.
  absl::StatusOr<NamedModelInfo> Rollback(std::string_view name,
                                          const CallOptions& options = {}) const;
  // Removes a named model, or only "NAME:VERSION". Calls that have begun finish first.
  absl::Status RemoveModel(std::string_view name, const CallOptions& options = {}) const;

  // Waits for GPUs. It keeps asking through a restart of the server.
  absl::StatusOr<Lease> AcquireLease(const LeaseOptions& options = {}) const;
  // Books GPUs ahead. ReleaseLease cancels the booking.
  absl::StatusOr<LeaseInfo> Book(const BookingOptions& options) const;
  // Every user's leases that are held or ending, then the queue, and then the bookings.
  absl::StatusOr<std::vector<LeaseInfo>> Leases(const CallOptions& options = {}) const;
  // Makes a timed lease end `duration` from now. With none it is only a heartbeat.
  absl::StatusOr<LeaseInfo> RenewLease(std::string_view id, std::optional<Seconds> duration,
                                       const LeaseCallOptions& options = {}) const;
  absl::StatusOr<LeaseInfo> ReleaseLease(std::string_view id,
                                         const LeaseCallOptions& options = {}) const;
  // The commands from `gpuyard queue add` that wait, run or have ended, by id. Not for a cluster.
  absl::StatusOr<std::vector<CommandInfo>> Commands(const CommandsOptions& options = {}) const;
  // For admins. Stops new jobs and leases on a GPU until Undrain, also after a restart.
  absl::StatusOr<Device> Drain(std::string_view device, std::string_view reason = "",
                               const CallOptions& options = {}) const;
  absl::StatusOr<Device> Undrain(std::string_view device, const CallOptions& options = {}) const;

 private:
  explicit Pool(std::shared_ptr<internal::Nodes> nodes) : nodes_(std::move(nodes)) {}
  std::shared_ptr<internal::Nodes> nodes_;
};

}  // namespace gpuyard
