#include "server/rpc/core.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "gpuyard/errors.h"
#include "server/base/digest.h"

namespace gpuyard::server {

// Until the scheduler can make way.
GpuSharing& NoSharing(Executor& executor) {
  struct None final : GpuSharing {
    explicit None(Executor& it) : executor(it) {}
    void Withhold(int32_t, std::string, Action done) override { Claim(0, 0, std::move(done)); }
    void Restore(int32_t) override {}
    void Claim(int32_t, int64_t, Action done) override {
      if (done) executor.Post(std::move(done));
    }
    void SetOutsideUse(int32_t, OutsideUse) override {}
    int32_t JobsOn(int32_t) const override { return 0; }
    Executor& executor;
  };
  static None none(executor);
  return none;
}

Core::Core(std::unique_ptr<EventLoop> event_loop, Inventory inventory, const WorkerProgram& worker,
           Clock::duration tensor_grace, std::unique_ptr<Database> state, LeaseSetup lease_setup)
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
                 .nonce_seed = std::stoull(RandomHex(8), nullptr, 16)}),
      leases(*loop, NoSharing(*loop), readings, processes, store, std::move(lease_setup)),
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
