#include "server/service/upload.h"

#include <cstring>

#include "common/huge_pages.h"
#include "server/jobs/fingerprint.h"

namespace gpuyard::server {

Upload UploadOfFeeds(std::shared_ptr<const Graph> graph, const std::vector<StreamedFeed>& feeds) {
  Upload upload;
  for (const StreamedFeed& feed : feeds) upload.sizes.push_back(feed.bytes);
  upload.blame = [graph = std::move(graph), feeds](size_t part, std::string_view problem) {
    return graph->Blame(graph->feeds[feeds[part].feed].node,
                        InvalidArgument("INVALID_TENSOR", problem));
  };
  return upload;
}

Upload UploadIntoJob(Executor& executor, JobService& jobs, const StreamedInputs& inputs,
                     std::vector<HostBytes> places) {
  Upload upload = UploadOfFeeds(inputs.graph, inputs.feeds);
  const auto unfilled = std::make_shared<std::vector<HostBytes>>(std::move(places));
  const auto tell = [&executor, &jobs, id = inputs.job](int32_t feed, int64_t from, int64_t to) {
    if (from / kCopyPieceBytes == to / kCopyPieceBytes) return;
    executor.Post([&jobs, id, feed, to] { jobs.FeedPartArrived(id, feed, to); });
  };
  upload.on_filled = [inputs, unfilled, tell](size_t part, int64_t offset, int64_t bytes) {
    if (!inputs.feeds[part].in_segment) return false;
    const int32_t feed = inputs.feeds[part].feed;
    if (inputs.digests != nullptr) {
      inputs.digests->Append(feed, (*unfilled)[feed].text().substr(offset, bytes));
    }
    tell(feed, offset, offset + bytes);
    return true;
  };
  upload.write = [inputs, unfilled, tell](size_t part, int64_t offset, const absl::Cord& data,
                                          const Done& then) {
    const int32_t feed = inputs.feeds[part].feed;
    // An input that no output needs has no place.
    if (const HostBytes& place = (*unfilled)[feed]; place.block != nullptr) {
      if (offset == 0 && place.bytes.data() == place.block->slab->data) {
        PopulateInHugePages(place.bytes);
      }
      CopyChunk(data, place.bytes.data() + offset);
    }
    if (inputs.digests != nullptr) {
      for (const std::string_view piece : data.Chunks()) inputs.digests->Append(feed, piece);
    }
    tell(feed, offset, offset + static_cast<int64_t>(data.size()));
    then(absl::OkStatus());
  };
  upload.on_part_complete = [&executor, &jobs, inputs, unfilled](size_t part) {
    const int32_t feed = inputs.feeds[part].feed;
    (*unfilled)[feed] = {};
    executor.Post([&jobs, id = inputs.job, feed] { jobs.FeedArrived(id, feed); });
  };
  upload.on_end = [&executor, &jobs, id = inputs.job, unfilled](const absl::Status& status) {
    unfilled->clear();
    if (!status.ok()) executor.Post([&jobs, id, status] { jobs.Cancel(id, status); });
  };
  return upload;
}

void CopyChunk(const absl::Cord& data, std::byte* place) {
  for (const std::string_view piece : data.Chunks()) {
    std::memcpy(place, piece.data(), piece.size());
    place += piece.size();
  }
}

}  // namespace gpuyard::server
