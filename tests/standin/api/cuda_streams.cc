// libcuda: streams and events.
#include <cuda.h>

#include <chrono>

#include "model/streams.h"

using namespace standin;

namespace {

using Time = std::chrono::steady_clock::time_point;

struct Event : Resource {
  static constexpr char kKind[] = "event";
  std::string Describe() const override { return "an event"; }

  bool timed = true;
  int polls = 0;
  // Of the latest record. Before the first there is nothing to wait for, and no time.
  Milestone milestone;
  std::shared_ptr<Time> time;
};

}  // namespace

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return Call(__func__, [&] {
    Require((flags & ~CU_STREAM_NON_BLOCKING) == 0, "unknown flags");
    auto stream = std::make_shared<Stream>();
    stream->blocking = flags == CU_STREAM_DEFAULT;
    Output(handle) = Register<CUstream>(stream);
    stream->context->streams.push_back(stream);
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return Call(__func__, [&] {
    const auto stream = Find<Stream>(handle);
    Unregister(handle);
    // Work that is still queued goes on without the handle.
    if (stream->in_flight.empty()) {
      stream->waits_for.clear();
      std::erase(stream->context->streams, stream);
    }
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return Call(__func__, [&] { Await(EndOf(FindStream(handle))); });
}

CUresult cuStreamQuery(CUstream handle) {
  return Call(__func__, [&] {
    const auto stream = FindStream(handle);
    Poll(EndOf(stream), stream->polls);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return Call(__func__, [&] {
    Require(flags == CU_EVENT_WAIT_DEFAULT, "unknown flags");
    Merge(FindStream(stream)->waits_for, FindInAnyContext<Event>(event)->milestone);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return Call(__func__, [&] {
    Require((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0,
            "unknown flags, or ones that are not modelled");
    auto event = std::make_shared<Event>();
    event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    Output(handle) = Register<CUevent>(event);
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return Call(__func__, [&] {
    Find<Event>(handle);
    Unregister(handle);
  });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return Call(__func__, [&] {
    const auto event = Find<Event>(event_handle);
    const auto stream = FindStream(stream_handle);
    Require(!stream->capture.has_value(), "nothing can wait for a stream that is being captured");
    const auto time = std::make_shared<Time>();
    Enqueue(stream,
            {.name = "an event", .run = [time] { *time = std::chrono::steady_clock::now(); }});
    event->milestone = EndOf(stream);
    event->time = time;
    event->polls = 0;
  });
}

// These copy the milestone, since another thread may record the event again meanwhile.

CUresult cuEventSynchronize(CUevent handle) {
  return Call(__func__, [&] {
    Count(CurrentContext().gpu, &Totals::waits);
    Await(Milestone(FindInAnyContext<Event>(handle)->milestone));
  });
}

CUresult cuEventQuery(CUevent handle) {
  return Call(__func__, [&] {
    const auto event = FindInAnyContext<Event>(handle);
    Poll(Milestone(event->milestone), event->polls);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return Call(__func__, [&] {
    const auto start = Find<Event>(start_handle);
    const auto end = Find<Event>(end_handle);
    for (const auto& event : {start, end}) {
      if (!event->timed || !event->time) {
        Violation(CUDA_ERROR_INVALID_HANDLE, "an event has timing disabled or was never recorded");
      }
      Poll(Milestone(event->milestone), event->polls);
    }
    Output(milliseconds) =
        std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}
