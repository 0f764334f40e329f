#pragma once

#include <vector>

#include "server/base/executor.h"
#include "server/jobs/session.h"

namespace gpuyard::server {

// Outputs in shared memory, which their clients have been told of unless they gave up just then.
class HandedSegments {
 public:
  void Add(std::shared_ptr<Session> session, const BlockRef& block, Clock::time_point now) {
    handed_.push_back({now, std::move(session), block});
  }

  // A client that is merely suspended keeps its outputs for long, unless other jobs need the room.
  void AbandonUnreleased(bool room_needed, Clock::time_point now) {
    const Clock::time_point oldest = now - std::chrono::seconds(room_needed ? 5 : 600);
    std::erase_if(handed_, [&](const Handed& handed) {
      const BlockRef block = handed.block.lock();
      if (block == nullptr || !handed.session->segments.contains(block->slab->id)) return true;
      if (handed.time > oldest) return false;
      handed.session->Abandon(block->slab->id);
      return true;
    });
  }

 private:
  struct Handed {
    Clock::time_point time;
    std::shared_ptr<Session> session;
    std::weak_ptr<const Block> block;
  };

  std::vector<Handed> handed_;
};

}  // namespace gpuyard::server
