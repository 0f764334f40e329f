// One ModelStreamInfer call. Its requests run side by side, so that they can share a batch, and
// their responses go out in the order of the requests.

#include <deque>

#include "server/api/grpc/inference.h"
#include "server/api/infer_messages.h"

namespace gpuyard::server {
namespace {

// With this much unanswered or unsent, no further request is read.
constexpr size_t kMaxStreamCalls = 256;
constexpr size_t kMaxStreamBytes = size_t{64} << 20;

class InferStream final : public InferStreamReactor,
                          public std::enable_shared_from_this<InferStream> {
 public:
  InferStream(const Parts& parts, grpc::CallbackServerContext& context)
      : parts_(parts), context_(context) {}

  void Begin() {
    self_ = shared_from_this();
    absl::Status status = IdentifyCaller(parts_, context_, Role::kUser).status();
    if (status.ok()) {
      status = parts_.streams.Open(ticket_, [weak = weak_from_this()](const absl::Status& cause) {
        if (const auto stream = weak.lock()) stream->Break(cause);
      });
    }
    status.ok() ? Advance(std::unique_lock(mutex_)) : Break(status);
  }

  void OnReadDone(bool ok) override {
    const std::shared_ptr<Call> call = std::move(incoming_);
    if (ok) Run(call);
    std::unique_lock lock(mutex_);
    reading_ = false;
    read_all_ = !ok;
    if (!finished_) return Advance(std::move(lock));
    lock.unlock();
    // The stream may have broken before this call could be cancelled.
    if (ok) parts_.inference.Cancel(call->id);
  }

  void OnWriteDone(bool ok) override {
    const size_t bytes = std::exchange(outgoing_, nullptr)->bytes;
    if (!ticket_.Moved(bytes)) return;
    if (!ok) return Break(absl::CancelledError());
    std::unique_lock lock(mutex_);
    writing_ = false;
    held_bytes_ -= bytes;
    Advance(std::move(lock));
  }

  void OnCancel() override { Break(absl::CancelledError()); }
  void OnDone() override { self_.reset(); }

 private:
  struct Call {
    uint64_t id = 0;
    std::unique_ptr<inference::ModelInferRequest> request =
        std::make_unique<inference::ModelInferRequest>();
    inference::ModelStreamInferResponse response;
    size_t bytes = 0;  // Of the request, and then of the response.
    bool answered = false;
  };

  void Run(const std::shared_ptr<Call>& call) {
    call->id = parts_.inference.NewId();
    call->bytes = call->request->ByteSizeLong();
    {
      const std::lock_guard lock(mutex_);
      calls_.push_back(call);
      held_bytes_ += call->bytes;
    }
    InferMessage(parts_, context_, call->id, *call->request,
                 [self = shared_from_this(), call](const absl::StatusOr<InferReply>& reply) {
                   self->OnReply(*call, reply);
                 });
  }

  void OnReply(Call& call, const absl::StatusOr<InferReply>& reply) {
    inference::ModelInferResponse& response = *call.response.mutable_infer_response();
    if (reply.ok()) {
      WriteInferReply(*reply, response);
    } else {
      // An empty message would read as success.
      const grpc::Status error = ToGrpcStatus(reply.status());
      call.response.set_error_message(error.error_message().empty() ? "the request failed"
                                                                    : error.error_message());
      response.set_id(call.request->id());
    }
    (*response.mutable_parameters())["triton_final_response"].set_bool_param(true);
    call.request.reset();
    const size_t bytes = call.response.ByteSizeLong();
    std::unique_lock lock(mutex_);
    held_bytes_ += bytes - std::exchange(call.bytes, bytes);
    call.answered = true;
    Advance(std::move(lock));
  }

  // gRPC forbids a read or a write after Finish, and the lock keeps them apart.
  void Advance(std::unique_lock<std::mutex> lock) {
    if (finished_) return;
    if (!reading_ && !read_all_ && calls_.size() < kMaxStreamCalls &&
        held_bytes_ < kMaxStreamBytes) {
      reading_ = true;
      incoming_ = std::make_shared<Call>();
      StartRead(incoming_->request.get());
    }
    if (writing_) return;
    if (!calls_.empty() && calls_.front()->answered) {
      writing_ = true;
      outgoing_ = std::move(calls_.front());
      calls_.pop_front();
      ticket_.Expect();
      StartWrite(&outgoing_->response);
    } else if (calls_.empty() && read_all_) {
      finished_ = true;
      lock.unlock();
      Finish(grpc::Status::OK);
    }
  }

  void Break(const absl::Status& cause) {
    std::unique_lock lock(mutex_);
    if (std::exchange(finished_, true)) return;
    const std::deque<std::shared_ptr<Call>> calls = std::exchange(calls_, {});
    lock.unlock();
    for (const std::shared_ptr<Call>& call : calls) parts_.inference.Cancel(call->id);
    Finish(ToGrpcStatus(cause));
  }

  const Parts& parts_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<InferStream> self_;
  OpenStreams::Ticket ticket_;
  // Each belongs to the read or the write that is in flight.
  std::shared_ptr<Call> incoming_;
  std::shared_ptr<Call> outgoing_;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Call>> calls_;
  size_t held_bytes_ = 0;
  bool reading_ = false;
  bool read_all_ = false;
  bool writing_ = false;
  bool finished_ = false;
};

}  // namespace

InferStreamReactor* StartInferStream(const Parts& parts, grpc::CallbackServerContext& context) {
  const auto stream = std::make_shared<InferStream>(parts, context);
  stream->Begin();
  return stream.get();
}

}  // namespace gpuyard::server
