// One RunStream call. Its reading side and its writing side are independent: each has at most one
// operation in flight, and only the end of the job finishes the call.

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>

#include <cstring>
#include <deque>
#include <mutex>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/jobs/fingerprint.h"
#include "server/rpc/from_proto.h"
#include "server/rpc/services.h"
#include "server/rpc/to_proto.h"

namespace gpuyard::server {
namespace {

// Small enough to stay in the cache between the socket and its place.
constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr std::chrono::milliseconds kProgressPeriod{50};

class RunStream final : public grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>,
                        public JobObserver {
 public:
  RunStream(Core& core, grpc::CallbackServerContext& context)
      : core_(core), context_(context), id_(core.next_job_id++) {}

  // The call holds itself until gRPC has done with it.
  void Begin(std::shared_ptr<RunStream> self) {
    self_ = std::move(self);
    absl::StatusOr<Caller> caller = IdentifyCaller(core_, context_, Role::kUser);
    if (!caller.ok()) return OnFinished(caller.status());
    caller_ = *std::move(caller);
    const absl::Status opened =
        core_.streams.Open(ticket_, [weak = std::weak_ptr(self_)](const absl::Status& cause) {
          if (const std::shared_ptr<RunStream> stream = weak.lock()) stream->OnStall(cause);
        });
    if (!opened.ok()) return OnFinished(opened);
    ticket_.Expect();
    StartRead(&start_);
  }

  void OnReadDone(bool ok) override {
    if (!ticket_.Moved(incoming_.chunk().data().size())) return;
    if (submitted_) return OnChunk(ok);
    submitted_ = true;
    absl::StatusOr<JobRequest> request = ReadStart(ok);
    if (!request.ok()) return OnFinished(request.status());
    const int64_t bytes = RequestBytes(start_.start(), *request);
    core_.loop->Post([this, self = self_, bytes, request = *std::move(request)]() mutable {
      if (cancelled_) return OnFinished(absl::CancelledError());
      core_.SubmitAttached(id_, std::move(request), bytes, std::move(self));
    });
  }

  void OnWriteDone(bool ok) override {
    if (downloading_ && !ticket_.Moved(outgoing_.chunk().data().size())) return;
    // Not under the lock: freeing memory may run the scheduler on this thread.
    outgoing_.Clear();
    std::unique_lock lock(mutex_);
    writing_ = false;
    broken_ = broken_ || !ok;
    WriteNext(std::move(lock));
  }

  void OnCancel() override {
    cancelled_ = true;
    Fail(absl::CancelledError());
  }

  void OnDone() override { self_.reset(); }

  void OnWaiting(int32_t position, const std::string& detail) override {
    v1::Progress message;
    message.set_state("waiting");
    message.set_detail(detail);
    message.set_queue_position(position);
    Report(std::move(message));
  }

  void OnAdmitted(const std::vector<HostBytes>& feeds) override {
    if (uploads_.empty()) return;
    for (Upload& upload : uploads_) upload.place = feeds[upload.feed];
    ReadNext();
  }

  void OnProgress(const JobProgress& progress) override {
    const Clock::time_point now = Clock::now();
    if (now - last_progress_ < kProgressPeriod) return;
    last_progress_ = now;
    v1::Progress message;
    WriteProgress(progress, message);
    Report(std::move(message));
  }

  void OnFinished(absl::StatusOr<JobResult> result) override {
    std::unique_lock lock(mutex_);
    status_ = result.status();
    next_.reset();
    if (result.ok()) {
      v1::RunResponse& response = *next_.emplace().mutable_result();
      response.set_job_id(core_.JobName(id_));
      response.set_task(caller_.task.value_or(0));
      const ReplyOptions options{.inline_budget = kInlineOutputBytes,
                                 .detail = start_.start().options().detail(),
                                 .trace = start_.start().trace()};
      const std::vector<HostBytes> streamed =
          WriteResult(*result, core_.scheduler.machine(), options, response);
      downloads_.assign(streamed.begin(), streamed.end());
    }
    WriteNext(std::move(lock));
  }

 private:
  struct Upload : StreamedFeed {
    int64_t received = 0;
    HostBytes place;  // Empty if the job has no use for it.
  };

  absl::StatusOr<JobRequest> ReadStart(bool ok) {
    RETURN_IF_ERROR(ParsingError(start_.unknown_fields()));
    if (!ok || !start_.has_start()) {
      return InvalidArgument("INVALID_REQUEST", "a RunStream call must begin with `start`");
    }
    ASSIGN_OR_RETURN(JobRequest request, ReadRunRequest(start_.start(), caller_, core_.graphs));
    graph_ = request.graph;
    digests_ = request.digests;
    for (const StreamedFeed& feed : StreamedFeeds(start_.start(), request))
      uploads_.push_back({feed});
    return request;
  }

  void OnStall(const absl::Status& cause) {
    if (!downloading_) return submitted_ ? Fail(cause) : OnFinished(cause);
    // A status would only queue behind the bytes that the client is not reading.
    context_.TryCancel();
    Finish(ToGrpcStatus(cause));
  }

  void Fail(absl::Status cause) {
    core_.loop->Post(
        [&core = core_, id = id_, cause = std::move(cause)] { core.jobs.Cancel(id, cause); });
  }

  void FailUpload(std::string_view problem) {
    Fail(BrokenUpload(*graph_, uploads_.front(), uploads_.front().received, problem));
  }

  void OnChunk(bool ok) {
    if (!ok) return FailUpload("the stream ended");
    if (!incoming_.has_chunk()) return FailUpload("a message other than a chunk came");
    Upload& upload = uploads_.front();
    const absl::Cord& data = incoming_.chunk().data();
    const auto size = static_cast<int64_t>(data.size());
    if (size > upload.bytes - upload.received) {
      return FailUpload(absl::StrCat("a chunk of ", size, " bytes came"));
    }
    if (upload.place.block != nullptr) {
      std::byte* next = upload.place.bytes.data() + upload.received;
      for (const std::string_view piece : data.Chunks()) {
        std::memcpy(next, piece.data(), piece.size());
        next += piece.size();
      }
    }
    if (digests_ != nullptr) {
      for (const std::string_view piece : data.Chunks()) digests_->Append(upload.feed, piece);
    }
    upload.received += size;
    incoming_.Clear();
    ReadNext();
  }

  void ReadNext() {
    std::vector<int32_t> arrived;
    for (; !uploads_.empty() && uploads_.front().received == uploads_.front().bytes;
         uploads_.pop_front()) {
      arrived.push_back(uploads_.front().feed);
    }
    // Once the next read has begun, this call may end at any moment.
    Core& core = core_;
    const uint64_t id = id_;
    if (!uploads_.empty()) {
      // gRPC forbids a read after Finish, and the lock keeps the two apart.
      const std::lock_guard lock(mutex_);
      if (!status_.has_value()) {
        ticket_.Expect();
        StartRead(&incoming_);
      }
    }
    for (const int32_t feed : arrived) {
      core.loop->Post([&core, id, feed] { core.scheduler.FeedArrived(id, feed); });
    }
  }

  // A newer report replaces one that has yet to be sent.
  void Report(v1::Progress progress) {
    std::unique_lock lock(mutex_);
    *next_.emplace().mutable_progress() = std::move(progress);
    WriteNext(std::move(lock));
  }

  void WriteNext(std::unique_lock<std::mutex> lock) {
    if (writing_) return;
    if (next_.has_value() && !broken_) {
      outgoing_ = *std::exchange(next_, std::nullopt);
      downloading_ = outgoing_.has_result();
    } else if (!downloads_.empty() && !broken_) {
      outgoing_.mutable_chunk()->set_data(TakeChunk());
    } else if (!status_.has_value()) {
      return;
    } else {
      writing_ = true;
      lock.unlock();
      return Finish(ToGrpcStatus(*status_));
    }
    writing_ = true;
    if (downloading_) ticket_.Expect();
    lock.unlock();
    StartWrite(&outgoing_);
  }

  // The chunk is the output's own memory, which stays reserved until gRPC has sent it.
  absl::Cord TakeChunk() {
    HostBytes& download = downloads_.front();
    const size_t size = std::min(kChunkBytes, download.bytes.size());
    absl::Cord chunk = absl::MakeCordFromExternal(
        {reinterpret_cast<const char*>(download.bytes.data()), size}, [block = download.block] {});
    download.bytes = download.bytes.subspan(size);
    if (download.bytes.empty()) downloads_.pop_front();
    return chunk;
  }

  Core& core_;
  grpc::CallbackServerContext& context_;
  const uint64_t id_;
  std::shared_ptr<RunStream> self_;
  Caller caller_;
  OpenStreams::Ticket ticket_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> downloading_ = false;
  Clock::time_point last_progress_;

  // The reading side.
  v1::RunStreamRequest start_;
  v1::RunStreamRequest incoming_;
  std::atomic<bool> submitted_ = false;
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<InputDigests> digests_;
  std::deque<Upload> uploads_;

  // The writing side.
  std::mutex mutex_;
  bool writing_ = false;
  bool broken_ = false;  // A write has failed.
  v1::RunStreamResponse outgoing_;
  std::optional<v1::RunStreamResponse> next_;
  std::deque<HostBytes> downloads_;
  std::optional<absl::Status> status_;  // Set when the job has finished.
};

}  // namespace

grpc::ServerBidiReactor<v1::RunStreamRequest, v1::RunStreamResponse>* StartRunStream(
    Core& core, grpc::CallbackServerContext& context) {
  const auto stream = std::make_shared<RunStream>(core, context);
  stream->Begin(stream);
  return stream.get();
}

}  // namespace gpuyard::server
