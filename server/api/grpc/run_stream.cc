// One RunStream call. Its reading side and its writing side are independent: each has at most one
// operation in flight, and once the job is submitted only its end finishes the call.

#include <deque>

#include "server/api/grpc/upload_call.h"
#include "server/service/from_proto.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

// Small enough to stay in the cache between its place and the socket.
constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr std::chrono::milliseconds kProgressPeriod{50};

using RunReactor = grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>;

class RunStream final : public UploadCall<RunReactor, v1::RunStreamRequest>, public JobObserver {
 public:
  RunStream(const Parts& parts, grpc::CallbackServerContext& context)
      : UploadCall(parts), context_(context), id_(parts.jobs.NewId()) {}

  void OnWriteDone(bool ok) override {
    const bool stalled = downloading_ && !ticket().Moved(outgoing_.chunk().data().size());
    outgoing_.Clear();
    std::unique_lock lock(mutex_);
    if (stalled) status_ = parts().streams.StallError();
    writing_ = false;
    broken_ = broken_ || !ok || stalled;
    WriteNext(std::move(lock));
  }

  void OnCancel() override {
    cancelled_ = true;
    parts().loop.Post(
        [&jobs = parts().jobs, id = id_] { jobs.Cancel(id, absl::CancelledError()); });
  }

  void OnWaiting(int32_t position, const std::string& detail) override {
    v1::Progress message;
    message.set_state("waiting");
    message.set_detail(detail);
    message.set_queue_position(position);
    Report(std::move(message));
  }

  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    if (!inputs_.feeds.empty()) Receive(UploadIntoJob(parts().loop, parts().jobs, inputs_, feeds));
  }

  void OnProgress(const JobProgress& progress) override {
    const Clock::time_point now = Clock::now();
    if (now - last_progress_ < kProgressPeriod) return;
    last_progress_ = now;
    v1::Progress message;
    WriteProgress(progress, message);
    Report(std::move(message));
  }

  void OnPartialOutput(const PartialOutput& output) override {
    std::unique_lock lock(mutex_);
    WritePartialOutput(output, *queued_.emplace().mutable_partial_output());
    WriteNext(std::move(lock));
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    std::unique_lock lock(mutex_);
    status_ = result.status();
    queued_.reset();
    if (result.ok()) {
      v1::RunResponse& response = *queued_.emplace().mutable_result();
      response.set_job_id(parts().registry.NameOf(id_));
      response.set_task(caller().task.value_or(0));
      const std::vector<HostBytes> streamed =
          WriteResult(*result, parts().machine, reply_options_, response);
      downloads_.assign(streamed.begin(), streamed.end());
    }
    WriteNext(std::move(lock));
  }

 private:
  void OnStart(v1::RunStreamRequest& first) override {
    const absl::Status submitted = Submit(first);
    if (!submitted.ok()) End(submitted);
  }

  absl::Status Submit(const v1::RunStreamRequest& first) {
    if (!first.has_start()) {
      return InvalidArgument("INVALID_REQUEST", "a RunStream call must begin with `start`");
    }
    const v1::RunRequest& start = first.start();
    ASSIGN_OR_RETURN(JobRequest request, ReadRunRequest(start, caller(), parts().graphs));
    ASSIGN_OR_RETURN(const SubmitOptions options, ReadSubmitOptions(context_, start, request));
    inputs_ = {id_, request.graph, request.digests, StreamedFeeds(start, request)};
    reply_options_ = {kInlineOutputBytes, start.options().detail(), start.trace()};
    parts().loop.Post([this, self = std::static_pointer_cast<RunStream>(shared_from_this()),
                       options, request = std::move(request)]() mutable {
      if (cancelled_) return End(absl::CancelledError());
      if (parts().registry.submitted() > 1) parts().loop.NoteCrowd();
      parts().jobs.Submit(id_, std::move(request), options, std::move(self));
    });
    return absl::OkStatus();
  }

  // A download's memory goes now. Its error follows the chunk that the client has yet to read.
  void OnStall(const absl::Status& cause) override {
    if (!downloading_) return UploadCall::OnStall(cause);
    std::deque<HostBytes> unsent;
    const std::lock_guard lock(mutex_);
    unsent.swap(downloads_);
  }

  // A newer report replaces one that has yet to be sent.
  void Report(v1::Progress progress) {
    std::unique_lock lock(mutex_);
    *queued_.emplace().mutable_progress() = std::move(progress);
    WriteNext(std::move(lock));
  }

  void WriteNext(std::unique_lock<std::mutex> lock) {
    if (writing_) return;
    HostBytes chunk;
    if (queued_.has_value() && !broken_) {
      outgoing_ = *std::exchange(queued_, std::nullopt);
      downloading_ = outgoing_.has_result();
    } else if (!downloads_.empty() && !broken_) {
      chunk = TakeChunk();
    } else if (!status_.has_value()) {
      return;
    } else {
      writing_ = true;
      lock.unlock();
      return End(*status_);
    }
    writing_ = true;
    lock.unlock();
    // It is a copy, since gRPC would hold the output's own memory for as long as the client stalls.
    // Freeing that memory may run the scheduler on this thread, so the lock is not held.
    if (chunk.block != nullptr)
      outgoing_.mutable_chunk()->set_data(absl::Cord(std::string(chunk.text())));
    chunk = {};
    if (downloading_) ticket().Expect();
    StartWrite(&outgoing_);
  }

  HostBytes TakeChunk() {
    HostBytes& download = downloads_.front();
    const size_t size = std::min(kChunkBytes, download.bytes.size());
    HostBytes chunk{download.block, download.bytes.first(size)};
    download.bytes = download.bytes.subspan(size);
    if (download.bytes.empty()) downloads_.pop_front();
    return chunk;
  }

  grpc::CallbackServerContext& context_;
  const uint64_t id_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> downloading_ = false;
  Clock::time_point last_progress_;
  StreamedInputs inputs_;
  ReplyOptions reply_options_;

  // The writing side.
  std::mutex mutex_;
  bool writing_ = false;
  bool broken_ = false;  // A write has failed or stalled.
  v1::RunStreamResponse outgoing_;
  std::optional<v1::RunStreamResponse> queued_;
  std::deque<HostBytes> downloads_;
  std::optional<absl::Status> status_;  // Set when the job has finished.
};

}  // namespace

RunReactor* StartRunStream(const Parts& parts, grpc::CallbackServerContext& context) {
  const auto stream = std::make_shared<RunStream>(parts, context);
  stream->Begin(IdentifyCaller(parts, context, Role::kUser));
  return stream.get();
}

}  // namespace gpuyard::server
