#include "server/detached/stored_request.h"

#include "common/status_macros.h"
#include "server/graph/folding.h"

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

absl::StatusOr<JobRequest> StoredRequest::Load(std::filesystem::path path, const std::string& owner,
                                               GraphStore& graphs) {
  path_ = std::move(path);
  ASSIGN_OR_RETURN(BundleReader reader, BundleReader::Open(path_));
  std::error_code ignored;
  file_bytes_ = static_cast<int64_t>(std::filesystem::file_size(path_, ignored));
  if (!message_.ParseFromString(reader.TakeMessage())) message_.Clear();
  ASSIGN_OR_RETURN(JobRequest request, ReadRunRequest(message_, {owner}, graphs));
  request.detached = true;
  streamed_ = StreamedFeeds(message_, request);
  for (const StreamedFeed& streamed : streamed_) feeds_on_disk_.push_back(streamed.feed);
  const Graph& graph = *request.graph;
  for (int i = 0; i < message_.inputs_size(); ++i) {
    v1::Tensor& tensor = *message_.mutable_inputs(i);
    const int32_t feed = graph.nodes[graph.node_by_name.at(tensor.name())].feed;
    JobInput& input = *request.inputs[feed];
    // A small one may decide a shape, and then the planner reads it.
    if (tensor.streamed() || ElementCount(input.type.shape) <= kMaxFoldedElements) continue;
    input.content = JobInput::Streamed();
    tensor.clear_data();
    large_inline_.emplace_back(feed, i);
    feeds_on_disk_.push_back(feed);
  }
  message_.clear_graph();
  return request;
}

// An input that no output needs has an empty place.
absl::Status StoredRequest::ReadFeeds(const std::vector<HostBytes>& places) const {
  ASSIGN_OR_RETURN(BundleReader reader, BundleReader::Open(path_));
  for (const StreamedFeed& streamed : streamed_) {
    const std::span<std::byte> place = places[streamed.feed].bytes;
    RETURN_IF_ERROR(reader.Read(place));
    reader.Skip(streamed.bytes - std::ssize(place));
  }
  if (large_inline_.empty()) return absl::OkStatus();
  v1::RunRequest whole;
  if (!whole.ParseFromString(reader.TakeMessage()) ||
      whole.inputs_size() != message_.inputs_size()) {
    return absl::DataLossError("the stored request cannot be read");
  }
  for (const auto& [feed, index] : large_inline_) {
    const std::span<std::byte> place = places[feed].bytes;
    whole.inputs(index).data().copy(reinterpret_cast<char*>(place.data()), place.size());
  }
  return absl::OkStatus();
}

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
