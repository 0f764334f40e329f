#include "model/streams.h"

#include <algorithm>
#include <utility>

#include "model/machine.h"

namespace standin {
namespace {

constexpr int kPollsBeforeReady = 2;

enum class Patience { kWaitForever, kStopIfStuck };

bool Reach(const Milestone& milestone, Patience patience);

// A kernel's accesses have no sizes here. It counts its own bytes as it runs.
void CountBytes(int gpu, const Work& work) {
  const auto is_on_host = [](const Access& access) {
    return access.block != nullptr && (access.block->kind == Block::Kind::kPinned ||
                                       access.block->kind == Block::Kind::kRegistered);
  };
  const bool crosses =
      work.copies_pageable_memory || std::ranges::any_of(work.accesses, is_on_host);
  for (const Access& access : work.accesses) {
    if (access.block == nullptr || access.size == 0 || is_on_host(access)) continue;
    const auto counter = access.mode == Access::Mode::kRead
                             ? (crosses ? &Totals::bytes_downloaded : &Totals::bytes_read)
                             : (crosses ? &Totals::bytes_uploaded : &Totals::bytes_written);
    Count(gpu, counter, static_cast<int64_t>(access.size));
  }
}

void RunNext(Stream& stream, const Work& work) {
  Driver& driver = Driver::Get();
  Failure failure{CUDA_SUCCESS};
  stream.running = true;
  driver.mutex.unlock();
  try {
    work.run();
  } catch (const Failure& thrown) {
    failure = thrown;
  }
  driver.mutex.lock();
  if (CountsBytes()) CountBytes(stream.context->gpu, work);
  stream.running = false;
  ++stream.finished;
  if (!failure.violation.empty()) ReportViolation(work.name, failure.violation);
  if (driver.sticky_error == CUDA_SUCCESS) driver.sticky_error = failure.result;
  driver.progress.notify_all();
}

// False if a fatal error, or a hang that it may not wait for, keeps the stream from `count`.
bool Advance(Stream& stream, uint64_t count, Patience patience) {
  Driver& driver = Driver::Get();
  while (driver.sticky_error == CUDA_SUCCESS && stream.finished < count) {
    if (stream.running) {
      driver.progress.wait(driver.mutex);
      continue;
    }
    // A copy, since the queue changes whenever the lock is let go.
    const uint64_t next = stream.finished;
    const Work work = stream.in_flight[next - stream.awaited];
    if (!Reach(work.after, patience)) return false;
    if (stream.running || stream.finished != next) continue;
    if (!work.hangs) {
      RunNext(stream, work);
    } else if (patience == Patience::kWaitForever) {
      driver.progress.wait(driver.mutex);
    } else {
      return false;
    }
  }
  return driver.sticky_error == CUDA_SUCCESS;
}

bool Reach(const Milestone& milestone, Patience patience) {
  return std::ranges::all_of(
      milestone, [&](const auto& entry) { return Advance(*entry.first, entry.second, patience); });
}

bool IsFinished(const Milestone& milestone) {
  return std::ranges::all_of(
      milestone, [](const auto& entry) { return entry.first->finished >= entry.second; });
}

}  // namespace

void CheckForRaces(const Work& work, const Stream* own_stream) {
  for (const Context& context : Driver::Get().contexts) {
    for (const std::shared_ptr<Stream>& stream : context.streams) {
      if (stream.get() == own_stream) continue;
      const auto ordered = work.after.find(stream);
      const uint64_t first_unordered =
          std::max(stream->awaited, ordered == work.after.end() ? 0 : ordered->second);
      for (size_t i = first_unordered - stream->awaited; i < stream->in_flight.size(); ++i) {
        const Work& other = stream->in_flight[i];
        const auto conflicts = [&](const Access& access) {
          return std::ranges::any_of(
              other.accesses, [&](const Access& earlier) { return access.ConflictsWith(earlier); });
        };
        // It is still queued, as on a real GPU, so that the wrong data shows too.
        if (std::ranges::any_of(work.accesses, conflicts)) {
          ReportViolation(work.name, "missing wait: it races with " + other.name +
                                         " on another stream, which touches the same bytes");
          return;
        }
      }
    }
  }
}

std::shared_ptr<Stream> FindStream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return CurrentContext().streams.front();
  return Find<Stream>(handle);
}

Milestone EndOf(const std::shared_ptr<Stream>& stream) {
  Milestone end = stream->waits_for;
  end[stream] = stream->awaited + stream->in_flight.size();
  return end;
}

void Merge(Milestone& into, const Milestone& other) {
  for (const auto& [stream, count] : other) into[stream] = std::max(into[stream], count);
  std::erase_if(into, [](const auto& entry) { return entry.second <= entry.first->awaited; });
}

void Enqueue(const std::shared_ptr<Stream>& stream, Work work) {
  if (stream->capture.has_value()) return stream->capture->push_back({nullptr, std::move(work)});
  const std::vector<std::shared_ptr<Stream>>& streams = stream->context->streams;
  if (stream == streams.front()) {
    for (const std::shared_ptr<Stream>& other : streams) {
      if (other->blocking) Merge(stream->waits_for, EndOf(other));
    }
  } else if (stream->blocking) {
    Merge(stream->waits_for, EndOf(streams.front()));
  }
  stream->waits_for.erase(stream);
  work.after = stream->waits_for;
  CheckForRaces(work, stream.get());
  stream->in_flight.push_back(std::move(work));
  if (Driver::Get().eager) Reach(EndOf(stream), Patience::kStopIfStuck);
}

void Launch(const std::shared_ptr<Stream>& stream, int64_t Totals::* counter, Work work) {
  if (stream->capture.has_value()) return stream->capture->push_back({counter, std::move(work)});
  const int gpu = stream->context->gpu;
  const Totals totals = Count(gpu, counter);
  const int64_t serial = totals.kernels + totals.gemms;
  work.hangs = serial == GpuNumber("STANDIN_HANG_LAUNCH", gpu, 0);
  if (GpuNumber("STANDIN_DROP_LAUNCHES", gpu, 0) != 0) work.run = [] {};
  const std::vector<std::string> failing = GpuSettings("STANDIN_FAIL_LAUNCH", gpu);
  if (std::ranges::count(failing, std::to_string(serial)) > 0) {
    const auto result =
        static_cast<CUresult>(GpuNumber("STANDIN_FAIL_RESULT", gpu, CUDA_ERROR_ILLEGAL_ADDRESS));
    work.run = [result] { throw Failure{result}; };
  }
  Enqueue(stream, std::move(work));
}

void Await(const Milestone& milestone) {
  if (!Reach(milestone, Patience::kWaitForever)) throw Failure{Driver::Get().sticky_error};
  for (const auto& [stream, count] : milestone) {
    for (; stream->awaited < count; ++stream->awaited) stream->in_flight.pop_front();
  }
}

void AwaitContext(const Context& context) {
  Milestone end;
  for (const std::shared_ptr<Stream>& stream : context.streams) Merge(end, EndOf(stream));
  Await(end);
}

void Poll(const Milestone& milestone, int& polls) {
  if (!IsFinished(milestone) && ++polls > kPollsBeforeReady) {
    polls = 0;
    Reach(milestone, Patience::kStopIfStuck);
  }
  if (Driver::Get().sticky_error == CUDA_SUCCESS && !IsFinished(milestone)) {
    throw Failure{CUDA_ERROR_NOT_READY};
  }
  Await(milestone);
}

void RequireIdle(const Resource& resource) {
  const auto is_it = [&](const Access& access) { return access.block.get() == &resource; };
  for (const Context& context : Driver::Get().contexts) {
    for (const std::shared_ptr<Stream>& stream : context.streams) {
      for (const Work& work : stream->in_flight) {
        if (work.code.get() != &resource && std::ranges::none_of(work.accesses, is_it)) continue;
        Violation(CUDA_ERROR_ILLEGAL_STATE, "early free: nothing has waited for " + work.name +
                                                ", which uses " + resource.Describe());
      }
    }
  }
}

void AbandonWork(Context& context) {
  for (const std::shared_ptr<Stream>& stream : std::exchange(context.streams, {})) {
    stream->finished = stream->awaited += stream->in_flight.size();
    stream->in_flight.clear();
    stream->waits_for.clear();
  }
  Driver::Get().progress.notify_all();
}

}  // namespace standin
