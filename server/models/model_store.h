#pragma once

#include <filesystem>
#include <mutex>

#include "server/models/inlining.h"
#include "server/models/model_names.h"
#include "server/placement/machine.h"
#include "server/pool/caches.h"
#include "server/pool/pool.h"
#include "server/pool/prober.h"

namespace gpuyard::server {

// Checks the files against their digests, and reads them. It is slow, and any thread may call it.
absl::StatusOr<std::shared_ptr<const ModelContent>> ReadModel(std::vector<ModelContent::File> files,
                                                              BlockRef block);

// The models that users have uploaded, and their replicas. Each user sees only their own. All their
// memory is on the ledgers, and goes when jobs or leases need it.
// Use it only from the executor's actions.
class ModelStore final : public Caches {
 public:
  using OnInlined = absl::AnyInvocable<void(absl::StatusOr<std::shared_ptr<const InlinedGraph>>)>;
  using OnRoom = absl::AnyInvocable<void(absl::StatusOr<std::vector<BlockRef>>)>;

  ModelStore(Executor& executor, Pool& pool, const Machine& machine, WorkerLauncher launcher,
             std::filesystem::path worker_program);

  // Finds out, once, where ONNX Runtime works. Call it off the executor, before any Add.
  void ProbeRuntime();
  // Why a device cannot run models whole; empty if it can.
  const std::string& ObstacleOn(int32_t device) const;

  // Gives host memory that no plan has reserved, once there is room. It waits only for some
  // seconds. `on_room` may run before this returns.
  void AllocateOnHost(std::vector<Ledger::Request> requests, OnRoom on_room);

  // If the owner has it already, returns that one.
  ModelRef Add(const std::string& owner, std::string name,
               std::shared_ptr<const ModelContent> content);
  absl::StatusOr<ModelRef> Find(const std::string& owner, const std::string& id) const;
  std::vector<ModelRef> List(const std::string& owner) const;
  void Unload(const std::string& owner, const std::string& id);

  // Whether a replica there can read and write the card's own memory.
  bool SharesCardMemory(int32_t device) const {
    return machine_.devices[device].is_card() && pool_.SharingFault(device).empty();
  }

  void BeginJob(Model& model);
  void EndJob(Model& model);

  // `on_inlined` may run before this returns.
  void Inline(std::shared_ptr<const Graph> graph, InliningOptions options, OnInlined on_inlined);
  // It loads the model for `job`, and takes calls at once.
  absl::StatusOr<std::shared_ptr<Replica>> StartReplica(const ModelRef& model, int32_t device,
                                                        bool uses_tf32, BlockRef reservation,
                                                        uint64_t job);

  void ForEachBlock(int32_t memory,
                    absl::FunctionRef<void(const BlockRef&, bool kept)> visit) const override;
  bool Evict(int32_t memory, int64_t bytes, Urgency urgency) override;

  // With fixed costs, `auto` goes by its prediction alone.
  bool measures_ways() const { return !pool_.inventory().fixed_costs; }
  Executor& executor() const { return executor_; }
  // Set it before any job comes.
  void SetNames(ModelNames& names) { names_ = &names; }
  ModelNames& names() const { return *names_; }

 private:
  struct Evictable {
    bool is_upload;  // A model's files go last, since only its client has them.
    Clock::time_point last_used;
    int64_t bytes;
    std::function<void()> evict;
  };

  void AllocateBy(Clock::time_point deadline, std::vector<Ledger::Request> requests,
                  OnRoom on_room);
  void ListEvictable(const ModelRef& model, int32_t memory, std::vector<Evictable>& list);
  void Remove(Model& model);
  void Maintain();

  Executor& executor_;
  Pool& pool_;
  const Machine& machine_;
  const WorkerLauncher launcher_;
  const std::filesystem::path worker_program_;
  LruCache<std::string, std::shared_ptr<const InlinedGraph>> inlined_{int64_t{128} << 20};
  ModelNames* names_ = nullptr;
  std::once_flag probed_;
  std::vector<std::string> obstacles_;                              // By device.
  std::map<std::pair<std::string, std::string>, ModelRef> models_;  // By owner and id.
  std::vector<std::shared_ptr<Replica>> replicas_;                  // Those that are leaving too.
};

}  // namespace gpuyard::server
