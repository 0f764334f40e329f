// How many rows a batch may have, by its devices' memory, its measured costs and its deadlines.
#pragma once

#include "server/serving/batching/call.h"

namespace gpuyard::server {

// What the devices that a call may use have to offer.
struct DeviceRoom {
  int64_t count = 1;
  int64_t work_bytes = 0;  // For the tensors of one run.
};

DeviceRoom FindDeviceRoom(const ModelCall& call, const Machine& machine);

// These need a group that is batchable.

// The most rows for a batch that starts with this call.
int64_t MostRowsWith(const ModelCall& first, const DeviceRoom& room);
// Whether its outputs can return in its reply. If not, it must run alone to get shared memory.
bool FitsInReply(const ModelCall& call);
// The longest that a run may take for the call to meet its deadline. A call that would miss it even
// alone sets no limit, since it would then only slow the others.
double SecondsAllowed(const ModelCall& call, Clock::time_point now);
// Whether it may be too late for the call if a run of that length starts only then.
bool MayMissDeadline(const ModelCall& call, Clock::time_point start, double seconds);

}  // namespace gpuyard::server
