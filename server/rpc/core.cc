#include "server/rpc/core.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "gpuyard/errors.h"
#include "server/base/digest.h"

namespace gpuyard::server {
namespace {

std::filesystem::path ModelProgram(const WorkerProgram& worker) {
  return worker.path.parent_path() / "gpuyard-onnx-worker";
}

}  // namespace

Core::Core(std::unique_ptr<EventLoop> event_loop, Inventory inventory, const WorkerProgram& worker,
           Clock::duration tensor_grace, std::unique_ptr<Database> state, LeaseSetup lease_setup,
           std::filesystem::path costs_folder)
    : instance_id(RandomHex(8)),
      loop(std::move(event_loop)),
      database(std::move(state)),
      store(*loop, *database),
      census(*loop),
      pool(*loop, std::move(inventory), census.Watch(ProcessLauncher(*loop, worker))),
      readings(*loop, pool.inventory(), worker.path, census),
      scheduler(*loop, pool,
                {.id_prefix = absl::StrCat(instance_id, "-t"),
                 .tensor_grace = tensor_grace,
                 .nonce_seed = std::stoull(RandomHex(8), nullptr, 16),
                 .costs_folder = std::move(costs_folder)}),
      models(*loop, pool, scheduler.machine(),
             census.Watch(ProcessLauncher(*loop, {ModelProgram(worker), {}, true})),
             ModelProgram(worker)),
      jobs(scheduler, models),
      leases(*loop, scheduler.sharing(), readings, processes, store, std::move(lease_setup)),
      monitor(*loop, {pool, scheduler, readings, leases}, store,
              [this](uint64_t id) { return JobName(id); }),
      local_socket(*loop, pool.host_ledger()) {}

absl::StatusOr<Caller> Core::Identify(std::string_view authorization) {
  if (authorization.empty()) return Caller{std::string(kAnonymous)};
  if (auto session = local_socket.FindSession(absl::StripPrefix(authorization, "Bearer "))) {
    return Caller{session->user, session};
  }
  return MakeError(absl::StatusCode::kUnauthenticated, "SESSION_EXPIRED",
                   "the token belongs to no open local session; connect again");
}

std::string Core::JobName(uint64_t id) const { return absl::StrCat(instance_id, "-j", id); }

}  // namespace gpuyard::server
