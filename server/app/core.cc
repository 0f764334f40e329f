#include "server/app/core.h"

#include <absl/strings/str_cat.h>

#include "server/base/digest.h"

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
             ModelProgram(setup.worker)),
      leases(*loop, scheduler.sharing(), readings, processes, store, std::move(setup.leases)),
      commands(*loop, store, leases, processes, std::move(setup.commands)),
      local_socket(*loop, pool.host_ledger()),
      authenticator(std::move(setup.access), local_socket),
      streams(setup.limits),
      stored_jobs(*loop, store, std::move(setup.detached)),
      registry(*loop, scheduler,
               {.name_prefix = id_prefix + "-j",
                .first_id = stored_jobs.jobs().size() + 1,
                .limits = setup.limits}),
      loader(catalog, models, registry, std::bind_front(&Scheduler::CurrentMachine, &scheduler)),
      publishing(store, models, catalog, loader, std::move(setup.publishing)),
      batcher({*loop, scheduler, registry, models, loader}, catalog, setup.batching),
      copier(*loop, scheduler, registry),
      tensors(*loop, store, scheduler, copier, std::move(setup.tensors)),
      keeping(*loop, batcher, scheduler.residents(), tensors),
      inference({*loop, keeping, registry, scheduler.machine(), catalog, loader}),
      detached({*loop, stored_jobs, registry, graphs, models, scheduler.residents(), copier,
                scheduler.machine()}),
      monitor(*loop, {pool, scheduler, readings, leases}, store, stored_jobs, tensors.budget(),
              publishing.names.budget(), registry.history(), setup.worker.kernel_cache),
      device_history(*loop, monitor.sources, *database, store),
      reports(*loop, scheduler, registry.limits().report_memory),
      parts{instance_id,
            node_id,
            *loop,
            authenticator,
            graphs,
            streams,
            scheduler.machine(),
            *database,
            inference,
            keeping,
            registry,
            detached,
            stored_jobs,
            models,
            catalog,
            loader,
            publishing.publisher,
            batcher,
            tensors,
            scheduler.residents(),
            leases,
            commands,
            monitor,
            device_history,
            reports} {
  scheduler.SetModels(models);
  models.SetNames(loader);
}

}  // namespace gpuyard::server
