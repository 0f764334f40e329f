// One GetJobResult call: it reports a detached job's progress, and then sends its stored result.
#include "server/api/grpc/services.h"
#include "server/base/shutting_down.h"
#include "server/detached/job_listing.h"
#include "server/detached/stored_result.h"

namespace gpuyard::server {
namespace {

// While it waits, only the loop's actions touch it. Once the job is done, one thing happens at a
// time: a read from the disk, or a write to the client.
class ResultStream final : public grpc::ServerWriteReactor<v1::GetJobResultResponse>,
                           public std::enable_shared_from_this<ResultStream> {
 public:
  ResultStream(const Parts& parts, grpc::CallbackServerContext& context,
               const v1::GetJobResultRequest& request)
      : parts_(parts), context_(context), id_(request.id()), preview_(request.preview()) {}

  void Begin() {
    self_ = shared_from_this();
    parts_.loop.Post([this, self = self_, caller = IdentifyCaller(parts_, context_, Role::kUser)] {
      const absl::Status opened = caller.ok() ? Open(*caller) : caller.status();
      opened.ok() ? Update() : EndWait(opened);
    });
  }

  void OnWriteDone(bool ok) override {
    if (!waiting_) {
      if (!downloading_) return;
      if (!ticket_.Moved(outgoing_.chunk().data().size()))
        return Finish(ToGrpcStatus(parts_.streams.StallError()));
      return ok ? Download(&ResultStream::ReadChunk) : Finish(grpc::Status::CANCELLED);
    }
    parts_.loop.Post([this, self = self_, ok] {
      writing_ = false;
      ok ? Update() : EndWait(absl::CancelledError());
    });
  }

  void OnCancel() override {
    parts_.loop.Post([this, self = self_] { EndWait(absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  absl::Status Open(const Caller& caller) {
    ASSIGN_OR_RETURN(number_, FindJobToFetch(parts_.detached, caller, id_));
    // The file is closed at a stall. The error follows the chunk that the client has yet to read.
    RETURN_IF_ERROR(
        parts_.streams.Open(ticket_, [weak = weak_from_this()](const absl::Status& /*cause*/) {
          if (const std::shared_ptr<ResultStream> stream = weak.lock()) stream->reader_ = {};
        }));
    task_ = caller.task.value_or(0);
    watch_ = parts_.stored_jobs.Watch(number_, [self = self_] { self->Update(); });
    return absl::OkStatus();
  }

  void Update() {
    if (!waiting_ || writing_) return;
    const DetachedJob* job = parts_.stored_jobs.Find(number_);
    if (job == nullptr || job->deleted) return EndWait(JobNotFound(id_));
    if (job->end_stored && !job->status.ok()) {
      NoteFetched();
      return EndWait(job->status);
    }
    if (job->end_stored) {
      StopWaiting();
      downloading_ = true;
      return Download(&ResultStream::ReadResult);
    }
    if (parts_.stored_jobs.closed()) return EndWait(ShuttingDown());
    v1::Progress progress;
    progress.set_state(job->progress.running ? "running" : "waiting");
    if (!job->progress.running) progress.set_detail(job->progress.waiting_for);
    progress.set_queue_position(job->progress.queue_position);
    progress.set_fraction(job->progress.fraction);
    progress.set_iterations(job->progress.iterations);
    if (progress.SerializeAsString() == outgoing_.progress().SerializeAsString()) return;
    *outgoing_.mutable_progress() = std::move(progress);
    writing_ = true;
    StartWrite(&outgoing_);
  }

  void NoteFetched() {
    if (!preview_ && !context_.IsCancelled()) parts_.stored_jobs.NoteFetched(number_);
  }

  void StopWaiting() {
    waiting_ = false;
    parts_.stored_jobs.Unwatch(number_, watch_);
  }

  void EndWait(const absl::Status& status) {
    if (!waiting_) return;
    StopWaiting();
    Finish(ToGrpcStatus(status));
  }

  // `read` fills in the next message, and returns whether there was one.
  void Download(absl::StatusOr<bool> (ResultStream::*read)()) {
    parts_.stored_jobs.disk().Run([this, read] {
      const absl::StatusOr<bool> more = (this->*read)();
      if (!more.ok()) return Finish(ToGrpcStatus(more.status()));
      if (!*more) {
        return parts_.loop.Post([this] {
          NoteFetched();
          Finish(grpc::Status::OK);
        });
      }
      ticket_.Expect();
      StartWrite(&outgoing_);
    });
  }

  absl::StatusOr<bool> ReadResult() {
    v1::RunResponse& result = *outgoing_.mutable_result();
    ASSIGN_OR_RETURN(reader_, ResultReader::Open(parts_.stored_jobs.ResultPath(id_), result));
    result.set_task(task_);
    return true;
  }

  absl::StatusOr<bool> ReadChunk() {
    if (reader_.done()) return false;
    ASSIGN_OR_RETURN(std::string chunk, reader_.ReadChunk());
    outgoing_.mutable_chunk()->set_data(absl::Cord(std::move(chunk)));
    return true;
  }

  const Parts& parts_;
  grpc::CallbackServerContext& context_;
  const std::string id_;
  const bool preview_;
  std::shared_ptr<ResultStream> self_;  // Until gRPC has done with it.
  OpenStreams::Ticket ticket_;
  v1::GetJobResultResponse outgoing_;
  int32_t task_ = 0;

  std::atomic<bool> waiting_ = true;
  bool writing_ = false;
  uint64_t number_ = 0;
  uint64_t watch_ = 0;

  std::atomic<bool> downloading_ = false;
  ResultReader reader_;
};

}  // namespace

grpc::ServerWriteReactor<v1::GetJobResultResponse>* StartResultStream(
    const Parts& parts, grpc::CallbackServerContext& context,
    const v1::GetJobResultRequest& request) {
  const auto stream = std::make_shared<ResultStream>(parts, context, request);
  stream->Begin();
  return stream.get();
}

}  // namespace gpuyard::server
