#pragma once

#include <memory>
#include <vector>

#include "server/jobs/request.h"

namespace gpuyard::server {

// A job's state, shared by the scheduler and the dispatcher. Stages that a worker has yet to answer
// keep it alive, and with it its memory, even after it has finished.
struct Job {
  uint64_t id = 0;
  JobRequest request;
  std::shared_ptr<JobObserver> observer;  // Null once it has finished.
  Clock::time_point arrival;

  // For each feed that is already in memory.
  std::vector<BlockRef> feed_blocks;
  PlannedJob planned;
  // The predicted seconds and the stages that it has left on each device.
  std::vector<double> device_seconds;
  std::vector<int64_t> device_stages;
  bool replanned = false;
  int32_t waiting_for = kNone;  // A memory.

  Clock::time_point admission;
  std::vector<BlockRef> slots;
  std::vector<int32_t> stage_waits;
  // For each streamed feed that has yet to arrive, the stages that wait for it.
  std::vector<const std::vector<int32_t>*> feed_readers;
  int32_t feeds_left = 0;
  // Its stages run in parts: all at once, or those before a loop, in it and after it.
  enum class Part : uint8_t { kBefore, kLoop, kLast } part = Part::kLast;
  int32_t stages_left = 0;  // Of this part.
  int64_t iterations = 0;   // Those that have ended.
  double seconds_done = 0;
  double seconds_total = 0;

  bool finished() const { return observer == nullptr; }
  const Plan& plan() const { return *planned.plan; }

  HostBytes BytesAt(Address address, int64_t size) const {
    const BlockRef& block = slots[address.slot];
    return {block, {block->data() + address.offset, static_cast<size_t>(size)}};
  }
};

}  // namespace gpuyard::server
