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

struct Resident {
  std::string id;
  std::string owner;
  std::string name;
  // Names the request and output that made it, if the request had an id.
  std::string origin;
  TensorType type;
  int32_t device = 0;
  int32_t home = 0;  // Where it was made. It is elsewhere only after making room for others.
  BlockRef block;
  Clock::time_point last_used;
  Clock::time_point expiry;
};

// The tensors that stay between jobs. Each user sees only their own.
// Use it only from the executor's actions.
class Residents {
 public:
  // Ids start with `id_prefix`. An unnamed tensor outlives its client by `grace`.
  Residents(Executor& executor, std::string id_prefix, Clock::duration grace)
      : executor_(executor), id_prefix_(std::move(id_prefix)), grace_(grace) {}

  Clock::duration renewal_period() const { return grace_ / 10; }

  int64_t BytesOf(const std::string& owner) const;
  // Whether Add would return an earlier tensor.
  bool HasOrigin(const std::string& owner, const std::string& origin) {
    return LiveIn(id_by_origin_, {owner, origin}) != nullptr;
  }
  // Whether Add would succeed.
  absl::Status CheckName(const std::string& owner, const std::string& name,
                         const std::string& origin);
  // Sets the id and the expiry. If one of the same origin is there, returns that instead.
  const Resident& Add(Resident resident, std::optional<Clock::duration> lifetime);

  // The pointers are valid until the next change. Finding by id also renews.
  absl::StatusOr<const Resident*> Find(const std::string& owner, const std::string& id);
  absl::StatusOr<const Resident*> FindByName(const std::string& owner, const std::string& name);
  // Oldest first, starting after the id `after`.
  std::vector<const Resident*> List(const std::string& owner, const std::string& after,
                                    size_t most);

  void NoteUse(const std::string& owner, const std::string& id);
  // Gives the tensors in the block `from` another.
  void Relocate(const BlockRef& from, const BlockRef& to, int32_t device);

  void Free(const std::string& owner, const std::string& id);
  void FreeExpired();

  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const auto& [key, resident] : by_id_) visit(resident);
  }

 private:
  // An owner, and an id, a name or an origin.
  using Key = std::pair<std::string, std::string>;

  // Null if it is absent or has expired.
  Resident* Live(const Key& key);
  Resident* LiveIn(const std::map<Key, std::string>& index, const Key& key);
  Clock::time_point RenewedExpiry() const { return executor_.Now() + renewal_period() + grace_; }

  Executor& executor_;
  const std::string id_prefix_;
  const Clock::duration grace_;
  uint64_t count_ = 0;
  std::map<Key, Resident> by_id_;
  std::map<Key, std::string> id_by_name_;
  std::map<Key, std::string> id_by_origin_;
  std::map<std::string, int64_t> bytes_by_owner_;
};

}  // namespace gpuyard::server
