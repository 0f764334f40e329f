#include "server/jobs/idle_slabs.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "server/jobs/mover.h"

namespace gpuyard::server {

std::vector<IdleTensor> IdleSlab::Tensors() const {
  std::vector<IdleTensor> tensors;
  if (residents != nullptr) {
    for (const auto& [offset, it] : residents->by_offset) {
      if (!tensors.empty() && tensors.back().block->offset == offset) continue;
      tensors.push_back({it->block, BufferBytes(ByteSize(it->type)), it->device});
    }
  }
  tensors.insert(tensors.end(), inputs.begin(), inputs.end());
  return tensors;
}

std::vector<IdleSlab> FindIdleSlabs(const Machine& machine, int32_t memory,
                                    const Residents& residents, const JobTable& jobs,
                                    const Caches* caches, bool all_caches) {
  std::map<uint64_t, IdleSlab> by_id;
  for (const auto& [id, in_slab] : residents.by_slab()) {
    const Resident& any = *in_slab.by_offset.begin()->second;
    if (machine.MemoryOf(any.device) != memory) continue;
    by_id.emplace_hint(by_id.end(), id,
                       IdleSlab{.slab = any.block->slab.get(),
                                .residents = &in_slab,
                                .bytes = in_slab.bytes,
                                .last_used = in_slab.last_used});
  }
  const auto slab_of = [&](const BlockRef& block) -> IdleSlab& {
    return by_id.try_emplace(block->slab->id, IdleSlab{block->slab.get()}).first->second;
  };
  std::unordered_set<const Block*> seen;
  for (const auto& [id, job] : jobs) {
    if (job->state == Job::State::kRunning) continue;
    for (size_t i = 0; i < job->feeds.size(); ++i) {
      const auto& [block, device, whole] = job->feeds[i];
      if (block == nullptr || machine.MemoryOf(device) != memory) continue;
      IdleSlab& slab = slab_of(block);
      if (whole != nullptr) {
        slab.fixed = true;
      } else if ((slab.residents == nullptr ||
                  !slab.residents->by_offset.contains(block->offset)) &&
                 seen.insert(block.get()).second) {
        slab.inputs.push_back({block, BufferBytes(ByteSize(job->request.inputs[i]->type)), device});
        slab.bytes += block->bytes;
        slab.last_used = std::max(slab.last_used, job->arrival);
      }
    }
  }
  if (caches != nullptr) {
    caches->ForEachBlock(memory, [&](const BlockRef& block, bool kept) {
      if (kept || all_caches) slab_of(block).fixed = true;
    });
  }
  std::vector<IdleSlab> slabs;
  for (auto& [id, slab] : by_id) {
    if (slab.fixed) slab.bytes = slab.slab->bytes;
    if (!slab.slab->lost) slabs.push_back(std::move(slab));
  }
  return slabs;
}

}  // namespace gpuyard::server
