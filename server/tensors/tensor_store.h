#pragma once

#include "server/jobs/tensor_storage.h"
#include "server/store/disk_budget.h"
#include "server/store/store.h"
#include "server/tensors/stored_tensor.h"
#include "server/tensors/tensor_copier.h"

namespace gpuyard::server {

class BundleReader;

// Keeps a copy of each named tensor on the disk: a row in the database, and a file of its bytes.
// The file is complete before the row is written, and is removed after the row is.
// Use it only from the executor's actions.
class TensorStore final : public TensorStorage {
 public:
  struct Setup {
    bool memory_only = false;  // For a server that ends with its one client.
    int64_t disk_bytes = 0;
    std::filesystem::path folder;
    std::string node_id;
    std::vector<StoredTensor> tensors;
    std::string why_off;  // If this is set, named tensors are refused.
  };
  using OnDone = std::function<void(const absl::Status&)>;

  // Adds the stored tensors to the scheduler's, without reading their files.
  TensorStore(Executor& executor, Store& store, Scheduler& scheduler, TensorCopier& copier,
              Setup setup);

  // Calls `on_saved` once the named ones among the tensors are on the disk. One that cannot be
  // stored is freed.
  void Save(std::span<const Resident> tensors, OnDone on_saved);
  // Frees tensors, named or not. Calls `on_freed` once no restart can bring them back.
  void Free(const std::string& owner, std::span<const std::string> ids, OnDone on_freed);

  absl::Status CheckRoom(int64_t bytes) override;
  void Load(const Resident& tensor, OnLoaded on_loaded) override;
  void Remove(const Resident& tensor) override;

  const DiskBudget& budget() const { return budget_; }
  bool idle() const { return saving_.empty(); }

 private:
  // A caller that waits for several tensors. It is answered when the last of them lets go of it.
  struct Waiter {
    explicit Waiter(OnDone callback) : on_done(std::move(callback)) {}
    ~Waiter() { on_done(status); }

    OnDone on_done;
    absl::Status status;
  };
  using Waiters = std::vector<std::shared_ptr<Waiter>>;

  void WriteFile(const Resident& tensor);
  void WriteRow(const std::string& owner, const std::string& id);
  void EndSave(const std::string& owner, const std::string& id, const absl::Status& status);
  void Upload(const Resident& tensor, const std::shared_ptr<const BundleReader>& file,
              int32_t device);
  void EndLoad(const Resident& tensor, absl::StatusOr<JobInput::Held> loaded);
  void RemoveRow(const std::string& id);
  void RemoveFile(const std::string& id, OnDone on_removed);
  void RemoveStrayFiles(const Setup& setup) const;

  Executor& executor_;
  Store& store_;
  Residents& residents_;
  const Machine& machine_;
  TensorCopier& copier_;
  const bool memory_only_;
  const std::filesystem::path folder_;
  const std::string why_off_;
  DiskBudget budget_;

  // By the tensor's id.
  std::map<std::string, Waiters> saving_;
  std::map<std::string, Waiters> removing_;
  std::map<std::string, std::vector<OnLoaded>> loading_;
};

}  // namespace gpuyard::server
