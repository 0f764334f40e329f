#pragma once

#include <mutex>

#include "server/api/grpc/services.h"

namespace gpuyard::server {

// The reading side of a call whose client sends one `start`, and then chunks. It lives until gRPC
// has done with it.
template <typename Reactor, typename Request>
class UploadCall : public Reactor,
                   public std::enable_shared_from_this<UploadCall<Reactor, Request>> {
 public:
  explicit UploadCall(const Parts& parts) : parts_(parts) {}

  void Begin(absl::StatusOr<Caller> caller) {
    self_ = this->shared_from_this();
    if (!caller.ok()) return End(caller.status());
    caller_ = *std::move(caller);
    const absl::Status opened =
        parts_.streams.Open(ticket_, [weak = this->weak_from_this()](const absl::Status& cause) {
          if (const auto call = weak.lock()) call->OnStall(cause);
        });
    opened.ok() ? Read(first_) : End(opened);
  }

  void OnReadDone(bool ok) final {
    if (!ticket_.Moved(ChunkBytes())) return;
    if (upload_.has_value()) return OnChunk(ok);
    const absl::Status parsed = ParsingError(first_.unknown_fields());
    parsed.ok() ? OnStart(first_) : End(parsed);
  }

  void OnDone() final { self_.reset(); }

 protected:
  // `first` lasts as long as the call. It is empty if the client sent nothing.
  virtual void OnStart(Request& first) = 0;
  virtual void OnStall(const absl::Status& cause) {
    upload_.has_value() ? upload_->on_end(cause) : End(cause);
  }

  // Reads the rest of the call. Any thread may call it, once.
  void Receive(Upload upload) {
    const auto self = this->shared_from_this();
    upload_ = std::move(upload);
    ReadOn();
  }
  UploadReader reader() {
    return [this](Upload upload) { Receive(std::move(upload)); };
  }

  void End(const absl::Status& status) {
    {
      const std::lock_guard lock(ending_);
      ended_ = true;
    }
    this->Finish(ToGrpcStatus(status));
  }

  const Parts& parts() const { return parts_; }
  const Caller& caller() const { return caller_; }
  OpenStreams::Ticket& ticket() { return ticket_; }

 private:
  int64_t ChunkBytes() const {
    const v1::Chunk& chunk = next_.chunk();
    return chunk.filled_bytes() > 0 ? chunk.filled_bytes()
                                    : static_cast<int64_t>(chunk.data().size());
  }

  // gRPC forbids a read after Finish, and the lock keeps the two apart.
  void Read(Request& message) {
    const std::lock_guard lock(ending_);
    if (ended_) return;
    ticket_.Expect();
    this->StartRead(&message);
  }

  void ReadOn() {
    next_.Clear();
    for (; part_ < upload_->sizes.size() && received_ == upload_->sizes[part_]; ++part_) {
      received_ = 0;
      upload_->on_part_complete(part_);
    }
    part_ < upload_->sizes.size() ? Read(next_) : upload_->on_end(absl::OkStatus());
  }

  void OnChunk(bool ok) {
    if (!ok) return Refuse("the stream ended");
    if (!next_.has_chunk()) return Refuse("a message other than a chunk came");
    const absl::Cord& data = next_.chunk().data();
    const auto size = ChunkBytes();
    if (size > upload_->sizes[part_] - received_)
      return Refuse(absl::StrCat("a chunk of ", size, " bytes came"));
    if (next_.chunk().filled_bytes() > 0) {
      if (!upload_->on_filled(part_, received_, size)) {
        return Refuse("it has no segment, but a chunk with `filled_bytes` came");
      }
      received_ += size;
      return ReadOn();
    }
    upload_->write(part_, std::exchange(received_, received_ + size), data,
                   [self = this->shared_from_this()](const absl::Status& status) {
                     status.ok() ? self->ReadOn() : self->upload_->on_end(status);
                   });
  }

  void Refuse(std::string_view problem) {
    upload_->on_end(upload_->blame(part_, absl::StrCat(problem, " after ", received_, " of its ",
                                                       upload_->sizes[part_], " bytes")));
  }

  const Parts& parts_;
  std::shared_ptr<UploadCall> self_;
  Caller caller_;
  OpenStreams::Ticket ticket_;
  Request first_;
  Request next_;
  std::optional<Upload> upload_;
  size_t part_ = 0;
  int64_t received_ = 0;
  std::mutex ending_;
  bool ended_ = false;
};

}  // namespace gpuyard::server
