// The file of a detached job's request: its streamed inputs, and its message.
#pragma once

#include <filesystem>

#include "gpuyard/v1/jobs.pb.h"
#include "server/detached/stored_job.h"
#include "server/jobs/fingerprint.h"
#include "server/service/from_proto.h"
#include "server/store/bundle.h"

namespace gpuyard::server {

// A request as an attempt runs it. Its large inputs stay on the disk until the job has memory for
// them, and it keeps no file open meanwhile. Its calls block.
class StoredRequest {
 public:
  // The job's small inputs point into this object.
  absl::StatusOr<JobRequest> Load(std::filesystem::path path, const std::string& owner,
                                  GraphStore& graphs);
  // Fills the `places` of the feeds that Load left on the disk.
  absl::Status ReadFeeds(const std::vector<HostBytes>& places) const;

  const std::vector<int32_t>& feeds_on_disk() const { return feeds_on_disk_; }
  // Without its graph and its large inputs.
  const v1::RunRequest& message() const { return message_; }
  int64_t file_bytes() const { return file_bytes_; }

 private:
  std::filesystem::path path_;
  int64_t file_bytes_ = 0;
  v1::RunRequest message_;
  std::vector<StreamedFeed> streamed_;
  std::vector<std::pair<int32_t, int>> large_inline_;  // A feed, and its place among the inputs.
  std::vector<int32_t> feeds_on_disk_;
};

Computation ComputationOf(const v1::RunRequest& message, const JobRequest& request);

// Release 0.1.0 stored no fingerprints. This makes them for its jobs that have yet to end, whose
// requests are still in `folder`. It blocks.
void AddMissingFingerprints(std::span<StoredJob> jobs, const std::filesystem::path& folder);

}  // namespace gpuyard::server
