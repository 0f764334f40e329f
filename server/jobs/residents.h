#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/shape.h"
#include "server/base/executor.h"
#include "server/pool/slab.h"

namespace gpuyard::server {

class TensorStorage;

// The request that made a tensor, and the tensor's place in that request's `keep`.
struct Origin {
  std::string request_id;  // Empty if the request had none.
  int32_t keep_index = 0;

  auto operator<=>(const Origin&) const = default;
};

struct Resident {
  std::string id;
  std::string owner;
  std::string name;
  Origin origin;
  uint64_t job = 0;         // The job that made it, or 0 if that was before a restart.
  std::string fingerprint;  // Of that job's request, once it is known.
  std::string digest;       // Of its value, if that was one of the job's inputs.
  TensorType type;
  int32_t device = 0;
  int32_t home = 0;     // Where it was made. It is elsewhere only after making room for others.
  BlockRef block;       // Null after a restart, until a job needs it.
  bool stored = false;  // It has a copy on the disk.
  Clock::time_point last_used;
  Clock::time_point expiry;

  bool in_memory() const { return block != nullptr && !block->slab->lost; }
};

// The tensors that stay between jobs. Each user sees only their own.
// Use it only from the executor's actions.
class Residents {
 public:
  // The tensors in one slab. Several may share a block.
  struct InSlab {
    std::multimap<int64_t, Resident*> by_offset;  // Never empty.
    int64_t bytes = 0;
    Clock::time_point last_used;
  };

  // Ids start with `id_prefix`. An unnamed tensor outlives its client by `grace`.
  Residents(Executor& executor, std::string id_prefix, Clock::duration grace)
      : executor_(executor), id_prefix_(std::move(id_prefix)), grace_(grace) {}

  Clock::duration renewal_period() const { return grace_ / 10; }
  // It must outlive this. Without one, named tensors are only in memory.
  void SetStorage(TensorStorage& storage) { storage_ = &storage; }
  TensorStorage* storage() const { return storage_; }

  int64_t BytesOf(const std::string& owner) const;
  // Whether Add would return an earlier tensor.
  bool HasOrigin(const std::string& owner, const Origin& origin) {
    return LiveOf(owner, origin) != nullptr;
  }
  // Whether Add would succeed.
  absl::Status CheckName(const std::string& owner, const std::string& name, const Origin& origin);
  // Sets the id and the expiry. If one of the same origin is there, returns that instead.
  const Resident& Add(Resident resident, std::optional<Clock::duration> lifetime);
  // Adds a tensor from before a restart, as it is.
  const Resident& Restore(Resident resident);

  // The pointers are valid until the next change. Finding by id also renews.
  absl::StatusOr<const Resident*> Find(const std::string& owner, const std::string& id);
  absl::StatusOr<const Resident*> FindByName(const std::string& owner, const std::string& name);
  // Null if there is none. It does not renew.
  const Resident* Get(const std::string& owner, const std::string& id) { return Live({owner, id}); }
  std::vector<const Resident*> KeptBy(const std::string& owner,
                                      const std::string& request_id) const;
  // In the order of their ids, starting after the id `after`.
  std::vector<const Resident*> List(const std::string& owner, const std::string& after,
                                    size_t most);

  // These do nothing for a tensor that has gone.
  void NoteUse(const std::string& owner, const std::string& id);
  void SetDigests(const std::string& owner, const std::string& id, std::string fingerprint,
                  std::string digest);
  void SetMemory(const std::string& owner, const std::string& id, BlockRef block, int32_t device);
  // Returns whether the tensor is still there.
  bool MarkStored(const std::string& owner, const std::string& id);
  // Gives the tensors in the block `from` another.
  void Relocate(const BlockRef& from, const BlockRef& to, int32_t device);

  void Free(const std::string& owner, const std::string& id);
  void FreeExpired();

  const std::map<uint64_t, InSlab>& by_slab() const { return by_slab_; }

 private:
  // An owner, and an id or a name.
  using Key = std::pair<std::string, std::string>;

  // Null if it is absent or has expired.
  Resident* Live(const Key& key);
  Resident* LiveNamed(const std::string& owner, const std::string& name);
  Resident* LiveOf(const std::string& owner, const Origin& origin);
  void SetBlock(Resident& resident, BlockRef block);
  Clock::time_point RenewedExpiry() const { return executor_.Now() + renewal_period() + grace_; }

  Executor& executor_;
  const std::string id_prefix_;
  const Clock::duration grace_;
  TensorStorage* storage_ = nullptr;
  uint64_t count_ = 0;
  std::map<Key, Resident> by_id_;
  std::map<Key, std::string> id_by_name_;
  std::map<std::pair<std::string, Origin>, std::string> id_by_origin_;
  std::map<std::string, int64_t> bytes_by_owner_;
  std::map<uint64_t, InSlab> by_slab_;
  Clock::time_point first_expiry_ = Clock::time_point::max();  // None expires sooner.
};

}  // namespace gpuyard::server
