#include "server/jobs/residents.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/jobs/tensor_storage.h"

namespace gpuyard::server {
namespace {

absl::Status NotFound(const std::string& tensor) {
  return MakeError(absl::StatusCode::kNotFound, "TENSOR_NOT_FOUND",
                   absl::StrCat("you have no resident tensor ", Quote(tensor),
                                ": it was freed, it expired, or it had no name and the server "
                                "restarted"),
                   {{"tensor", tensor}});
}

}  // namespace

int64_t Residents::BytesOf(const std::string& owner) const {
  const auto found = bytes_by_owner_.find(owner);
  return found == bytes_by_owner_.end() ? 0 : found->second;
}

absl::Status Residents::CheckName(const std::string& owner, const std::string& name,
                                  const Origin& origin) {
  const Resident* holder = LiveNamed(owner, name);
  if (holder == nullptr || (!origin.request_id.empty() && holder->origin == origin))
    return absl::OkStatus();
  return MakeError(absl::StatusCode::kAlreadyExists, "TENSOR_NAME_TAKEN",
                   absl::StrCat("you already have a resident tensor named ", Quote(name),
                                "; free it first, or choose another name"),
                   {{"tensor", name}});
}

const Resident& Residents::Add(Resident resident, std::optional<Clock::duration> lifetime) {
  if (const Resident* earlier = LiveOf(resident.owner, resident.origin)) return *earlier;
  // Padded, so that ids sort by age.
  resident.id = absl::StrCat(id_prefix_, absl::Dec(++count_, absl::kZeroPad10));
  resident.last_used = executor_.Now();
  resident.expiry = lifetime.has_value() ? executor_.Now() + *lifetime : RenewedExpiry();
  return Restore(std::move(resident));
}

const Resident& Residents::Restore(Resident resident) {
  const std::string owner = resident.owner;
  if (!resident.name.empty()) id_by_name_[{owner, resident.name}] = resident.id;
  if (!resident.origin.request_id.empty()) id_by_origin_[{owner, resident.origin}] = resident.id;
  bytes_by_owner_[owner] += ByteSize(resident.type);
  Key key(owner, resident.id);
  first_expiry_ = std::min(first_expiry_, resident.expiry);
  BlockRef block = std::exchange(resident.block, nullptr);
  Resident& added = by_id_.emplace(std::move(key), std::move(resident)).first->second;
  SetBlock(added, std::move(block));
  return added;
}

void Residents::SetBlock(Resident& resident, BlockRef block) {
  if (const BlockRef& old = resident.block; old != nullptr) {
    InSlab& slab = by_slab_.at(old->slab->id);
    auto entry = slab.by_offset.lower_bound(old->offset);
    while (entry->second != &resident) ++entry;
    slab.by_offset.erase(entry);
    if (!slab.by_offset.contains(old->offset)) slab.bytes -= old->bytes;
    if (slab.by_offset.empty()) by_slab_.erase(old->slab->id);
  }
  if (block != nullptr) {
    InSlab& slab = by_slab_[block->slab->id];
    if (!slab.by_offset.contains(block->offset)) slab.bytes += block->bytes;
    slab.by_offset.emplace(block->offset, &resident);
    slab.last_used = std::max(slab.last_used, resident.last_used);
  }
  resident.block = std::move(block);
}

absl::StatusOr<const Resident*> Residents::Find(const std::string& owner, const std::string& id) {
  Resident* resident = Live({owner, id});
  if (resident == nullptr) return NotFound(id);
  if (resident->name.empty()) resident->expiry = RenewedExpiry();
  first_expiry_ = std::min(first_expiry_, resident->expiry);
  return resident;
}

absl::StatusOr<const Resident*> Residents::FindByName(const std::string& owner,
                                                      const std::string& name) {
  const Resident* resident = LiveNamed(owner, name);
  if (resident == nullptr) return NotFound(name);
  return resident;
}

std::vector<const Resident*> Residents::KeptBy(const std::string& owner,
                                               const std::string& request_id) const {
  std::vector<const Resident*> kept;
  for (auto it = id_by_origin_.lower_bound({owner, {request_id}});
       it != id_by_origin_.end() && it->first.first == owner &&
       it->first.second.request_id == request_id;
       ++it) {
    const Resident& resident = by_id_.at({owner, it->second});
    if (resident.expiry > executor_.Now()) kept.push_back(&resident);
  }
  return kept;
}

std::vector<const Resident*> Residents::List(const std::string& owner, const std::string& after,
                                             size_t most) {
  FreeExpired();
  std::vector<const Resident*> found;
  for (auto it = by_id_.upper_bound({owner, after});
       it != by_id_.end() && it->first.first == owner && found.size() < most; ++it) {
    found.push_back(&it->second);
  }
  return found;
}

void Residents::NoteUse(const std::string& owner, const std::string& id) {
  Resident* resident = Live({owner, id});
  if (resident == nullptr) return;
  resident->last_used = executor_.Now();
  if (resident->block != nullptr)
    by_slab_.at(resident->block->slab->id).last_used = executor_.Now();
}

void Residents::SetDigests(const std::string& owner, const std::string& id, std::string fingerprint,
                           std::string digest) {
  if (Resident* resident = Live({owner, id})) {
    resident->fingerprint = std::move(fingerprint);
    resident->digest = std::move(digest);
  }
}

void Residents::SetMemory(const std::string& owner, const std::string& id, BlockRef block,
                          int32_t device) {
  if (Resident* resident = Live({owner, id})) {
    SetBlock(*resident, std::move(block));
    resident->device = device;
  }
}

bool Residents::MarkStored(const std::string& owner, const std::string& id) {
  Resident* resident = Live({owner, id});
  if (resident != nullptr) resident->stored = true;
  return resident != nullptr;
}

void Residents::Relocate(const BlockRef& from, const BlockRef& to, int32_t device) {
  while (true) {
    const auto slab = by_slab_.find(from->slab->id);
    if (slab == by_slab_.end() || !slab->second.by_offset.contains(from->offset)) return;
    Resident& resident = *slab->second.by_offset.lower_bound(from->offset)->second;
    SetBlock(resident, to);
    resident.device = device;
  }
}

void Residents::Free(const std::string& owner, const std::string& id) {
  const auto freed = by_id_.extract({owner, id});
  if (freed.empty()) return;
  SetBlock(freed.mapped(), nullptr);
  bytes_by_owner_[freed.mapped().owner] -= ByteSize(freed.mapped().type);
  id_by_name_.erase({freed.mapped().owner, freed.mapped().name});
  id_by_origin_.erase({freed.mapped().owner, freed.mapped().origin});
  if (storage_ != nullptr && !freed.mapped().name.empty()) storage_->Remove(freed.mapped());
}

void Residents::FreeExpired() {
  const Clock::time_point now = executor_.Now();
  if (now < first_expiry_) return;
  first_expiry_ = Clock::time_point::max();
  for (auto it = by_id_.begin(); it != by_id_.end();) {
    const Resident& resident = (it++)->second;
    if (resident.expiry <= now) {
      Free(resident.owner, resident.id);
    } else {
      first_expiry_ = std::min(first_expiry_, resident.expiry);
    }
  }
}

Resident* Residents::Live(const Key& key) {
  const auto found = by_id_.find(key);
  if (found == by_id_.end()) return nullptr;
  if (found->second.expiry > executor_.Now()) return &found->second;
  Free(key.first, key.second);
  return nullptr;
}

Resident* Residents::LiveNamed(const std::string& owner, const std::string& name) {
  const auto found = id_by_name_.find({owner, name});
  return found == id_by_name_.end() ? nullptr : Live({owner, found->second});
}

Resident* Residents::LiveOf(const std::string& owner, const Origin& origin) {
  const auto found = id_by_origin_.find({owner, origin});
  return found == id_by_origin_.end() ? nullptr : Live({owner, found->second});
}

}  // namespace gpuyard::server
