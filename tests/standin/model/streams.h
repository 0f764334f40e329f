// Streams, and when their work runs.
//
// Work runs on the thread that waits for it, and no sooner; under the eager schedule it runs as it
// is queued. Either way it counts as in flight until the host has waited for it, and two pieces in
// flight that touch the same bytes with nothing to order them are a violation.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/driver.h"
#include "model/memory.h"

namespace standin {

// A point in time, as how much work each stream has finished by then.
using Milestone = std::map<std::shared_ptr<Stream>, uint64_t>;

struct Work {
  std::string name;
  std::vector<Access> accesses;
  std::shared_ptr<Resource> code;  // A kernel's module.
  // Called without the driver's lock. A Failure that it throws is fatal to the process.
  std::function<void()> run;
  bool copies_pageable_memory = false;
  bool hangs = false;
  Milestone after;
};

// A node of a graph. The counter is null unless it is a launch.
struct Captured {
  int64_t Totals::* counter;
  Work work;
};

struct Stream : Resource {
  static constexpr char kKind[] = "stream";
  std::string Describe() const override { return "a stream"; }

  bool blocking = true;  // Whether it takes turns with the default stream.
  bool running = false;
  int polls = 0;
  uint64_t finished = 0;
  uint64_t awaited = 0;                          // How much of that the host knows to be finished.
  std::deque<Work> in_flight;                    // Starts with piece number `awaited`.
  Milestone waits_for;                           // What the next piece follows on other streams.
  std::optional<std::vector<Captured>> capture;  // While there is one, work goes here instead.
};

// Takes the default stream's handles too.
std::shared_ptr<Stream> FindStream(CUstream handle);

// The point at which all that is now queued on the stream is done.
Milestone EndOf(const std::shared_ptr<Stream>& stream);
void Merge(Milestone& into, const Milestone& other);

// Reports work in flight that conflicts with this. `own_stream` is null for another process's work.
void CheckForRaces(const Work& work, const Stream* own_stream);
void Enqueue(const std::shared_ptr<Stream>& stream, Work work);
// For kernels and GEMMs, which are counted, and are where faults are injected.
void Launch(const std::shared_ptr<Stream>& stream, int64_t Totals::* counter, Work work);

void Await(const Milestone& milestone);
void AwaitContext(const Context& context);
// Fails with CUDA_ERROR_NOT_READY. Lazy work is never ready at the first asking.
void Poll(const Milestone& milestone, int& polls);

// Reports an early free if work in flight uses the resource.
void RequireIdle(const Resource& resource);
void AbandonWork(Context& context);

}  // namespace standin
