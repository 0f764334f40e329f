// Bytes that a client sends in chunks after its request: a job's inputs, or a model's files.
#pragma once

#include <absl/strings/cord.h>

#include "server/service/job_service.h"

namespace gpuyard::server {

using Done = std::function<void(const absl::Status&)>;

// Where the chunks go. The protocol reads them, and calls one of these at a time, on any thread.
struct Upload {
  // Of its parts, in the order in which they come. No chunk spans two.
  std::vector<int64_t> sizes;
  // `data` lasts until `then` is called, and no more is read before that.
  std::function<void(size_t part, int64_t offset, const absl::Cord& data, const Done& then)> write;
  // For bytes that the client has written to the part's segment. False if the part has none.
  std::function<bool(size_t part, int64_t offset, int64_t bytes)> on_filled =
      [](size_t /*part*/, int64_t /*offset*/, int64_t /*bytes*/) { return false; };
  std::function<void(size_t part)> on_part_complete = [](size_t /*part*/) {};
  // The error for a client that has sent the wrong thing.
  std::function<absl::Status(size_t part, std::string_view problem)> blame;
  // Called last, when all has come or the upload has failed.
  Done on_end;
};

// Has the protocol read the rest of a call into an upload.
using UploadReader = std::function<void(Upload)>;

struct StreamedFeed {
  int32_t feed = 0;
  int64_t bytes = 0;
  bool in_segment = false;
};

// An upload of a job's inputs, which has yet to be given its `write` and its `on_end`.
Upload UploadOfFeeds(std::shared_ptr<const Graph> graph, const std::vector<StreamedFeed>& feeds);

// The streamed inputs of a job that has been submitted.
struct StreamedInputs {
  uint64_t job = 0;
  std::shared_ptr<const Graph> graph;
  std::shared_ptr<InputDigests> digests;  // May be null.
  std::vector<StreamedFeed> feeds;
};

// Writes them to the `places` that the job got at its admission. A failure cancels the job.
Upload UploadIntoJob(Executor& executor, JobService& jobs, const StreamedInputs& inputs,
                     std::vector<HostBytes> places);

void CopyChunk(const absl::Cord& data, std::byte* place);

}  // namespace gpuyard::server
