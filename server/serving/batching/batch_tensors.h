// Joins calls into one job, and cuts its result apart again.
#pragma once

#include "server/serving/batching/call.h"

namespace gpuyard::server {

// The job has `rows` rows: the calls' own, and then copies of the last, which are known to be valid
// wherever that row is. It points into `buffers`, and at nothing of the calls'.
JobRequest JoinCalls(std::span<const CallRef> calls, int64_t rows,
                     std::vector<std::string>& buffers);

// Whether the outputs of a batch have the sizes that the analysis foresaw.
bool HasForeseenRows(const JobResult& batch, const RowAnswer& answer, int64_t rows);

// The result of the call that had `count` of the batch's `rows`, from `first` on. It shares the
// batch's memory.
JobResult PartOfBatch(const JobResult& batch, const RowAnswer& answer, int64_t rows, int64_t first,
                      int64_t count);

}  // namespace gpuyard::server
