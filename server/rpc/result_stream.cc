// One GetJobResult call: it reports a detached job's progress, and then sends its stored result.
#include "server/rpc/result_stream.h"
#include "server/base/shutting_down.h"
#include "server/rpc/job_listing.h"
#include "server/rpc/services.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kResultChunkBytes = int64_t{1} << 20;

// While it waits, only the loop's actions touch it. Once the job is done, one thing happens at a
// time: a read from the disk, or a write to the client.
class ResultStream final : public grpc::ServerWriteReactor<v1::GetJobResultResponse>,
                           public std::enable_shared_from_this<ResultStream> {
 public:
  ResultStream(Core& core, grpc::CallbackServerContext& context,
               const v1::GetJobResultRequest& request)
      : core_(core), context_(context), id_(request.id()), preview_(request.preview()) {}

  void Begin() {
    self_ = shared_from_this();
    core_.loop->Post([this, self = self_, caller = IdentifyCaller(core_, context_, Role::kUser)] {
      const absl::Status opened = caller.ok() ? Open(*caller) : caller.status();
      opened.ok() ? Look() : EndWait(opened);
    });
  }

  void OnWriteDone(bool ok) override {
    if (!waiting_) {
      if (!ticket_.Moved(outgoing_.chunk().data().size()) || !downloading_) return;
      return ok ? Download(&ResultStream::ReadChunk) : Finish(grpc::Status::CANCELLED);
    }
    core_.loop->Post([this, self = self_, ok] {
      writing_ = false;
      ok ? Look() : EndWait(absl::CancelledError());
    });
  }

  void OnCancel() override {
    core_.loop->Post([this, self = self_] { EndWait(absl::CancelledError()); });
  }

  void OnDone() override { self_.reset(); }

 private:
  absl::Status Open(const Caller& caller) {
    ASSIGN_OR_RETURN(const FoundJob found, FindJob(core_, caller, id_));
    if (found.owner != caller.user) return JobNotFound(id_);
    if (core_.book.Find(found.number) == nullptr) {
      return MakeError(absl::StatusCode::kFailedPrecondition, "JOB_NOT_DETACHED",
                       absl::StrCat("job ", id_,
                                    " was run, not submitted, so its result went to "
                                    "its own client and was not kept"),
                       {{"job", id_}});
    }
    RETURN_IF_ERROR(core_.streams.Open(ticket_, [this](const absl::Status& cause) {
      context_.TryCancel();
      Finish(ToGrpcStatus(cause));
    }));
    task_ = caller.task.value_or(0);
    number_ = found.number;
    watch_ = core_.book.Watch(number_, [self = self_] { self->Look(); });
    return absl::OkStatus();
  }

  void Look() {
    if (!waiting_ || writing_) return;
    const DetachedJob* job = core_.book.Find(number_);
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
    if (core_.book.closed()) return EndWait(ShuttingDown());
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
    if (!preview_ && !context_.IsCancelled()) core_.book.NoteFetched(number_);
  }

  void StopWaiting() {
    waiting_ = false;
    core_.book.Unwatch(number_, watch_);
  }

  void EndWait(const absl::Status& status) {
    if (!waiting_) return;
    StopWaiting();
    Finish(ToGrpcStatus(status));
  }

  // `read` fills in the next message, and returns whether there was one.
  void Download(absl::StatusOr<bool> (ResultStream::*read)()) {
    core_.book.disk().Run([this, read] {
      const absl::StatusOr<bool> more = (this->*read)();
      if (!more.ok()) return Finish(ToGrpcStatus(more.status()));
      if (!*more) {
        return core_.loop->Post([this] {
          NoteFetched();
          Finish(grpc::Status::OK);
        });
      }
      ticket_.Expect();
      StartWrite(&outgoing_);
    });
  }

  absl::StatusOr<bool> ReadResult() {
    ASSIGN_OR_RETURN(reader_, BundleReader::Open(core_.book.ResultPath(id_)));
    v1::RunResponse& result = *outgoing_.mutable_result();
    if (!result.ParseFromString(reader_.TakeMessage())) {
      return absl::DataLossError("the stored result cannot be read");
    }
    result.set_task(task_);
    for (const v1::Tensor& output : result.outputs()) {
      // Strings are stored as bytes, `string_bytes` for each.
      const bool is_string = output.dtype() == "string";
      ASSIGN_OR_RETURN(const DType dtype, ParseDType(is_string ? "uint8" : output.dtype()));
      const int64_t bytes = ByteSize({dtype, {output.shape().begin(), output.shape().end()}}) *
                            (is_string ? output.string_bytes() : 1);
      if (output.streamed() && bytes > 0) bytes_left_.push_back(bytes);
    }
    return true;
  }

  absl::StatusOr<bool> ReadChunk() {
    if (bytes_left_.empty()) return false;
    std::string chunk(std::min(kResultChunkBytes, bytes_left_.front()), '\0');
    RETURN_IF_ERROR(reader_.Read(std::as_writable_bytes(std::span(chunk))));
    bytes_left_.front() -= std::ssize(chunk);
    if (bytes_left_.front() == 0) bytes_left_.pop_front();
    outgoing_.mutable_chunk()->set_data(absl::Cord(std::move(chunk)));
    return true;
  }

  Core& core_;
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
  BundleReader reader_;
  std::deque<int64_t> bytes_left_;  // Of each streamed output.
};

}  // namespace

grpc::ServerWriteReactor<v1::GetJobResultResponse>* StartResultStream(
    Core& core, grpc::CallbackServerContext& context, const v1::GetJobResultRequest& request) {
  const auto stream = std::make_shared<ResultStream>(core, context, request);
  stream->Begin();
  return stream.get();
}

}  // namespace gpuyard::server
