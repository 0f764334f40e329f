#include "server/rpc/core.h"

#include <absl/strings/str_cat.h>

#include "server/base/digest.h"
#include "server/tensors/keeping_job.h"

namespace gpuyard::server {
namespace {

std::filesystem::path ModelProgram(const WorkerProgram& worker) {
  return worker.path.parent_path() / "gpuyard-onnx-worker";
}

Scheduler::Options Completed(Scheduler::Options options, const std::string& id_prefix) {
  options.id_prefix = absl::StrCat(id_prefix, "-t");
  options.nonce_seed = std::stoull(RandomHex(8), nullptr, 16);
  return options;
}

}  // namespace

Core::Core(CoreSetup setup)
    : instance_id(RandomHex(8)),
      node_id(std::move(setup.node_id)),
      id_prefix(node_id + RandomHex(4)),
      access(std::move(setup.access)),
      loop(std::move(setup.loop)),
      database(std::move(setup.database)),
      store(*loop, *database),
      census(*loop),
      pool(*loop, std::move(setup.inventory), census.Watch(ProcessLauncher(*loop, setup.worker))),
      readings(*loop, pool.inventory(), setup.worker.path, census),
      scheduler(*loop, pool, Completed(setup.scheduler, id_prefix)),
      models(*loop, pool, scheduler.machine(),
             census.Watch(
                 ProcessLauncher(*loop, {.path = ModelProgram(setup.worker), .for_models = true})),
             ModelProgram(setup.worker), setup.scheduler.hang_timeout),
      jobs(scheduler, models),
      leases(*loop, scheduler.sharing(), readings, processes, store, std::move(setup.leases)),
      book(*loop, store, std::move(setup.detached)),
      next_job_id(book.jobs().size() + 1),
      copier(*loop, scheduler, next_job_id),
      tensors(*loop, store, scheduler, copier, std::move(setup.tensors)),
      gate(setup.limits, scheduler, book),
      streams(setup.limits),
      monitor(*loop, {pool, scheduler, readings, leases}, store, book, tensors.budget(),
              [this](uint64_t id) { return JobName(id); }),
      local_socket(*loop, pool.host_ledger()),
      users(access.folder.empty() ? "" : access.folder / kUsersFile) {}

std::string Core::JobName(uint64_t id) const {
  const DetachedJob* detached = book.Find(id);
  return detached != nullptr ? detached->id : absl::StrCat(id_prefix, "-j", id);
}

void Core::SubmitAttached(uint64_t id, JobRequest request, int64_t bytes,
                          std::shared_ptr<JobObserver> observer) {
  if (scheduler.job_count() > 1) loop->NoteCrowd();
  const absl::Status admitted = gate.Admit(request, bytes);
  if (!admitted.ok()) return observer->OnFinished(admitted);
  if (!request.keep.empty()) {
    observer =
        KeepingJob::Wrap(*loop, scheduler.residents(), tensors, id, request, std::move(observer));
  }
  jobs.Submit(id, std::move(request), std::move(observer));
}

}  // namespace gpuyard::server
