// The file of a detached job's result: its streamed outputs, and its reply. Every call blocks.
#pragma once

#include <deque>

#include "gpuyard/v1/jobs.pb.h"
#include "server/jobs/request.h"
#include "server/store/bundle.h"

namespace gpuyard::server {

// The size of the file that StoreResult would write.
int64_t StoredResultBytes(const v1::RunResponse& reply, std::span<const HostBytes> outputs);
// Leaves no file if it fails.
absl::Status StoreResult(const std::filesystem::path& path, const v1::RunResponse& reply,
                         std::span<const HostBytes> outputs);

class ResultReader {
 public:
  static absl::StatusOr<ResultReader> Open(const std::filesystem::path& path,
                                           v1::RunResponse& reply);

  bool done() const { return bytes_left_.empty(); }
  // The next bytes of one streamed output.
  absl::StatusOr<std::string> ReadChunk();

 private:
  BundleReader file_;
  std::deque<int64_t> bytes_left_;  // Of each streamed output.
};

}  // namespace gpuyard::server
