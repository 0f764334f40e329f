#include "server/rpc/stored_request.h"

#include "common/status_macros.h"
#include "server/rpc/from_proto.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<std::string> FingerprintOfFile(const std::filesystem::path& path,
                                              const std::string& owner) {
  constexpr int64_t kStepBytes = int64_t{1} << 20;
  ASSIGN_OR_RETURN(BundleReader reader, BundleReader::Open(path));
  v1::RunRequest message;
  if (!message.ParseFromString(reader.TakeMessage())) message.Clear();
  GraphStore graphs;
  ASSIGN_OR_RETURN(const JobRequest request, ReadRunRequest(message, {owner}, graphs));
  InputDigests digests(request);
  std::string piece;
  for (const StreamedFeed& upload : StreamedFeeds(message, request)) {
    for (int64_t left = upload.bytes; left > 0; left -= std::ssize(piece)) {
      piece.resize(std::min(kStepBytes, left));
      RETURN_IF_ERROR(reader.Read(std::as_writable_bytes(std::span(piece))));
      digests.Append(upload.feed, piece);
    }
  }
  return ComputationOf(message, request).Fingerprint(digests);
}

}  // namespace

Computation ComputationOf(const v1::RunRequest& message, const JobRequest& request) {
  const std::vector<std::string> names(message.output_names().begin(),
                                       message.output_names().end());
  return Computation::OfDetached(request, names);
}

void AddMissingFingerprints(std::span<StoredJob> jobs, const std::filesystem::path& folder) {
  for (StoredJob& job : jobs) {
    if (job.end_time.has_value() || job.request_id.empty() || !job.fingerprint.empty()) continue;
    // A job whose file cannot be read fails when it starts, and its error says why.
    job.fingerprint = FingerprintOfFile(folder / (job.id + ".request"), job.owner).value_or("");
    job.fingerprint_by_ids = job.fingerprint;
  }
}

}  // namespace gpuyard::server
