#include "client/cpp/transfer.h"

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "client/cpp/messages.h"
#include "client/cpp/small_input.h"
#include "client/cpp/string_outputs.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr size_t kSharedMemoryBytes = 256 << 10;
constexpr size_t kInlineBudgetBytes = 1 << 20;
constexpr size_t kChunkBytes = 1 << 20;
// Long copies pause this often to report progress and notice cancellation.
constexpr size_t kCopyStepBytes = 32 << 20;
// An input of at least two such pieces goes to a card piece by piece, as it is written.
constexpr size_t kPieceBytes = 16 << 20;
// The server ends a job at its deadline and says what it waited for, which takes a moment.
constexpr Seconds kVerdictGrace(0.5);

absl::Status ReadInline(const v1::Tensor& message, std::span<std::byte> bytes) {
  if (message.data().size() != bytes.size()) return BadResponse("an output does not fit its shape");
  std::memcpy(bytes.data(), message.data().data(), bytes.size());
  return absl::OkStatus();
}

// Reports the share of some bytes that has been moved.
class Meter {
 public:
  Meter(const char* state, const std::function<void(const Progress&)>& on_progress)
      : state_(state), on_progress_(on_progress) {}

  void Expect(size_t bytes) { total_ += bytes; }
  void Count(size_t bytes) {
    done_ += bytes;
    if (on_progress_ && total_ > kInlineBudgetBytes) {
      on_progress_({state_, "", static_cast<double>(done_) / static_cast<double>(total_)});
    }
  }

 private:
  const char* state_;
  const std::function<void(const Progress&)>& on_progress_;
  size_t done_ = 0;
  size_t total_ = 0;
};

// An output that is copied from its segment while the rest of it is on its way there.
struct BegunOutput {
  Tensor tensor;
  std::shared_ptr<Mapping> segment;
  size_t copied = 0;

  absl::Status CopyUpTo(size_t end) {
    if (end < copied || end > tensor.bytes().size())
      return BadResponse("a part runs past its tensor");
    std::memcpy(tensor.mutable_bytes().data() + copied, segment->bytes().data() + copied,
                end - copied);
    copied = end;
    return absl::OkStatus();
  }
};

class Transfer {
 public:
  Transfer(Connection& connection, const Attempt& attempt,
           const std::function<void(const Progress&)>& on_progress, Reply* reply)
      : channel_(connection.channel()),
        attempt_(attempt),
        session_(connection.options().shared_memory ? attempt.session : nullptr),
        on_progress_(on_progress),
        reply_(*reply) {}

  ~Transfer() {
    if (!segments_.empty()) session_->Release(segments_);
  }

  absl::Status Run(v1::RunStreamRequest& request, const std::vector<Upload>& uploads) {
    v1::RunRequest& start = *request.mutable_start();
    start.set_accept_shared_memory(session_ != nullptr);
    start.set_accept_partial_outputs(session_ != nullptr && session_->overlaps_copies);
    RETURN_IF_ERROR(StageInputs(uploads));
    // Copying may take seconds, in which another program may take the server's place.
    if (staged_large_ && !session_->IsOpen()) return absl::UnavailableError("it has just stopped");
    RETURN_IF_ERROR(attempt_.call.Check());
    const Call call = attempt_.call.WithGrace(kVerdictGrace);
    const auto timed = [&] {
      Attempt attempt{call, attempt_.link, attempt_.session, attempt_.guest};
      if (call.deadline()) attempt.job_timeout = attempt_.call.remaining();
      return attempt;
    };
    if (to_send_.empty()) {
      start.set_quick_only(on_progress_ != nullptr);
      absl::Status status = channel_.Send(timed(), start, &reply_.message);
      if (status.ok()) {
        RETURN_IF_ERROR(ReadOutputs());
        return to_fill_.empty() ? absl::OkStatus()
                                : BadResponse("a unary call has streamed outputs");
      }
      if (ErrorReason(status) != "USE_STREAM") return status;
    }
    start.set_quick_only(false);
    RETURN_IF_ERROR(channel_.RunStream(
        timed(), request, [&](v1::RunStreamRequest* next) { return NextChunk(next); },
        [&](v1::RunStreamResponse& response) { return Receive(response); }));
    return CheckComplete();
  }

  absl::Status Submit(const v1::SubmitJobRequest& first, const std::vector<Upload>& uploads,
                      v1::SubmitJobResponse* response) {
    session_ = nullptr;
    RETURN_IF_ERROR(StageInputs(uploads));
    bool started = false;
    const auto next = [&](v1::SubmitJobRequest* request) -> absl::StatusOr<bool> {
      if (std::exchange(started, true)) return NextChunk(request);
      *request = first;
      return true;
    };
    return channel_.SubmitJob(attempt_, next, response);
  }

  absl::Status Fetch(const v1::GetJobResultRequest& request) {
    RETURN_IF_ERROR(channel_.GetJobResult(
        attempt_, request, [&](v1::GetJobResultResponse& response) { return Receive(response); }));
    return CheckComplete();
  }

  // Makes a timeout say how far the transfer had come.
  absl::Status Explain(absl::Status status, std::string_view job = "the job") const {
    if (!absl::IsDeadlineExceeded(status)) return status;
    const std::string server = "the server at " + channel_.address().text;
    if (!reply_.outputs.empty()) return WaitingFor(std::move(status), "the outputs from " + server);
    if (!standing_.empty()) return WaitingFor(std::move(status), absl::StrCat(job, standing_));
    if (sent_ < to_send_.size())
      return WaitingFor(std::move(status), server + " to take the inputs");
    return status;
  }

 private:
  absl::Status CheckComplete() const {
    if (has_result_ && filled_ == to_fill_.size()) return absl::OkStatus();
    return BadResponse("the stream ended early");
  }

  absl::Status StageInputs(const std::vector<Upload>& uploads) {
    for (const Upload& upload : uploads) upload_meter_.Expect(upload.tensor->bytes().size());
    size_t unshared_bytes = 0;
    for (const Upload& upload : uploads) {
      upload.message->clear_content();
      RETURN_IF_ERROR(TryToShare(upload));
      if (upload.message->content_case() == v1::Tensor::CONTENT_NOT_SET) {
        unshared_bytes += upload.tensor->bytes().size();
      }
    }
    size_t inline_bytes = 0;
    for (const auto& [message, tensor] : uploads) {
      if (message->has_segment_id()) continue;
      if (message->has_filling_segment_id()) {
        to_send_.push_back({tensor, filling_.at(message->filling_segment_id())});
      } else if (unshared_bytes <= kInlineBudgetBytes || IsSmall(tensor->type())) {
        inline_bytes += tensor->bytes().size();
        message->set_data(AsText(tensor->bytes()));
      } else {
        message->set_streamed(true);
        to_send_.push_back({tensor});
      }
    }
    if (inline_bytes > 0) upload_meter_.Count(inline_bytes);
    return absl::OkStatus();
  }

  // A refusal is no error: the tensor is streamed, and the server then says if it cannot fit.
  absl::Status TryToShare(const Upload& upload) {
    const std::span<const std::byte> bytes = upload.tensor->bytes();
    if (session_ == nullptr || bytes.size() < kSharedMemoryBytes) return absl::OkStatus();
    staged_large_ = true;
    const absl::StatusOr<std::shared_ptr<Mapping>> segment =
        session_->Allocate(bytes.size(), attempt_.call);
    if (!segment.ok())
      return WaitingFor(attempt_.call.Check(),
                        "shared memory from the server at " + channel_.address().text);
    segments_.push_back((*segment)->id());
    if (session_->overlaps_copies && bytes.size() >= 2 * kPieceBytes) {
      upload.message->set_filling_segment_id((*segment)->id());
      filling_[(*segment)->id()] = *segment;
      return absl::OkStatus();
    }
    upload.message->set_segment_id((*segment)->id());
    return CopyBytes(bytes, (*segment)->bytes().data(), upload_meter_);
  }

  absl::Status CopyBytes(std::span<const std::byte> from, std::byte* to, Meter& meter) const {
    for (size_t offset = 0; offset < from.size(); offset += kCopyStepBytes) {
      RETURN_IF_ERROR(WaitingFor(attempt_.call.Check(), "a copy through shared memory"));
      const size_t size = std::min(kCopyStepBytes, from.size() - offset);
      std::memcpy(to + offset, from.data() + offset, size);
      meter.Count(size);
    }
    return absl::OkStatus();
  }

  template <typename Request>
  bool NextChunk(Request* request) {
    if (on_its_way_ > 0) upload_meter_.Count(std::exchange(on_its_way_, 0));
    if (sent_ == to_send_.size()) return false;
    const Tensor& tensor = *to_send_[sent_].tensor;
    const Mapping* const segment = to_send_[sent_].segment.get();
    const std::string_view piece =
        AsText(tensor.bytes()).substr(send_offset_, segment != nullptr ? kPieceBytes : kChunkBytes);
    if (segment != nullptr)
      std::memcpy(&segment->bytes()[send_offset_], piece.data(), piece.size());
    on_its_way_ = piece.size();
    send_offset_ += piece.size();
    if (send_offset_ == tensor.bytes().size()) {
      ++sent_;
      send_offset_ = 0;
    }
    request->Clear();
    if (segment != nullptr) {
      request->mutable_chunk()->set_filled_bytes(static_cast<int64_t>(piece.size()));
      return true;
    }
    // gRPC sends straight from the tensor, and may go on with a chunk after a call has timed out
    // and its caller has written to the tensor. The last chunk could still complete the job, so
    // that one is a copy.
    request->mutable_chunk()->set_data(
        sent_ == to_send_.size() ? absl::Cord(piece)
                                 : absl::MakeCordFromExternal(piece, [owner = tensor] {}));
    return true;
  }

  template <typename Response>
  absl::Status Receive(Response& response) {
    if (response.has_chunk()) return FillOutput(response.chunk().data());
    if (response.has_result()) {
      if (std::exchange(has_result_, true)) return BadResponse("it has two results");
      reply_.message = std::move(*response.mutable_result());
      return ReadOutputs();
    }
    if constexpr (std::is_same_v<Response, v1::RunStreamResponse>) {
      if (response.has_partial_output()) return ReadPart(response.partial_output());
    }
    if (!response.has_progress()) return absl::OkStatus();
    const v1::Progress& progress = response.progress();
    standing_.clear();
    // A job counts as running while its inputs arrive, and the two should not alternate.
    if (progress.state() == "running" && sent_ < to_send_.size()) return absl::OkStatus();
    standing_ = progress.detail().empty() ? ", which is " + progress.state()
                                          : absl::StrCat(" (", progress.detail(), ")");
    return on_progress_ ? ShowProgress(progress) : absl::OkStatus();
  }

  absl::Status ShowProgress(const v1::Progress& message) const {
    Progress progress{message.state(), message.detail(), message.fraction(), message.iterations()};
    progress.queue_position = message.queue_position();
    for (const v1::Tensor& scalar : message.scalars()) {
      if (HoldsStrings(scalar)) continue;
      ASSIGN_OR_RETURN(const DType dtype, ParseDType(scalar.dtype()));
      ASSIGN_OR_RETURN(Tensor value, Tensor::Allocate({dtype, {}}));
      RETURN_IF_ERROR(ReadInline(scalar, value.mutable_bytes()));
      progress.scalars.emplace(scalar.name(), std::move(value));
    }
    on_progress_(progress);
    return absl::OkStatus();
  }

  absl::Status NoteSegment(const v1::Tensor& message) {
    if (session_ == nullptr) return BadResponse("it uses shared memory unasked");
    // It may be an input's, or have come with a partial output.
    if (std::ranges::count(segments_, message.segment_id()) == 0) {
      segments_.push_back(message.segment_id());
    }
    return absl::OkStatus();
  }

  absl::Status ReadPart(const v1::PartialOutput& part) {
    const v1::Tensor& message = part.tensor();
    RETURN_IF_ERROR(NoteSegment(message));
    if (!begun_.contains(message.name())) {
      ASSIGN_OR_RETURN(TensorType type, CarriedType(message));
      ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(std::move(type)));
      ASSIGN_OR_RETURN(auto segment, session_->OpenSegment(message.segment_id(),
                                                           tensor.bytes().size(), attempt_.call));
      begun_.emplace(message.name(), BegunOutput{std::move(tensor), std::move(segment)});
    }
    return begun_.at(message.name()).CopyUpTo(static_cast<size_t>(part.ready_bytes()));
  }

  // Takes the outputs that are inline or in shared memory, and lists the rest in `to_fill_`.
  absl::Status ReadOutputs() {
    const auto& messages = reply_.message.outputs();
    for (const v1::Tensor& message : messages) {
      if (message.has_segment_id()) RETURN_IF_ERROR(NoteSegment(message));
    }
    reply_.outputs.reserve(messages.size());
    for (const v1::Tensor& message : messages) {
      if (const auto begun = begun_.find(message.name()); begun != begun_.end()) {
        RETURN_IF_ERROR(begun->second.CopyUpTo(begun->second.tensor.bytes().size()));
        reply_.outputs.push_back(std::move(begun->second.tensor));
        continue;
      }
      ASSIGN_OR_RETURN(TensorType type, CarriedType(message));
      ASSIGN_OR_RETURN(reply_.outputs.emplace_back(), Tensor::Allocate(std::move(type)));
      if (!message.has_data()) download_meter_.Expect(reply_.outputs.back().bytes().size());
    }
    for (int i = 0; i < messages.size(); ++i) {
      if (begun_.contains(messages[i].name()) && messages[i].has_segment_id()) continue;
      RETURN_IF_ERROR(ReadOutput(messages[i], reply_.outputs[i].mutable_bytes()));
    }
    return absl::OkStatus();
  }

  absl::Status ReadOutput(const v1::Tensor& message, std::span<std::byte> bytes) {
    if (bytes.empty()) return absl::OkStatus();
    if (message.streamed()) {
      to_fill_.push_back(bytes);
      return absl::OkStatus();
    }
    if (message.has_segment_id()) {
      ASSIGN_OR_RETURN(const std::shared_ptr<Mapping> segment,
                       session_->OpenSegment(message.segment_id(), bytes.size(), attempt_.call));
      return CopyBytes(segment->bytes().first(bytes.size()), bytes.data(), download_meter_);
    }
    return ReadInline(message, bytes);
  }

  absl::Status FillOutput(const absl::Cord& chunk) {
    RETURN_IF_ERROR(attempt_.call.Check());
    if (filled_ == to_fill_.size() || chunk.size() > to_fill_[filled_].size()) {
      return BadResponse("a chunk runs past its tensor");
    }
    std::span<std::byte>& rest = to_fill_[filled_];
    for (const std::string_view piece : chunk.Chunks()) {
      std::memcpy(rest.data(), piece.data(), piece.size());
      rest = rest.subspan(piece.size());
    }
    if (rest.empty()) ++filled_;
    download_meter_.Count(chunk.size());
    return absl::OkStatus();
  }

  Channel& channel_;
  const Attempt& attempt_;
  LocalSession* session_;  // Null if there is no shared memory.
  const std::function<void(const Progress&)>& on_progress_;
  Reply& reply_;
  std::vector<uint64_t> segments_;  // Those of the inputs and the outputs.
  bool staged_large_ = false;       // Whether any input asked for a segment.
  std::string standing_;            // How the job last stood, as the end of a sentence.

  Meter upload_meter_{"uploading", on_progress_};
  struct Outgoing {
    const Tensor* tensor;
    std::shared_ptr<Mapping> segment;  // Null if its bytes travel in chunks.
  };
  std::map<uint64_t, std::shared_ptr<Mapping>> filling_;  // The segments of those inputs, by id.
  std::vector<Outgoing> to_send_;
  size_t sent_ = 0;
  size_t send_offset_ = 0;
  size_t on_its_way_ = 0;

  Meter download_meter_{"downloading", on_progress_};
  std::map<std::string, BegunOutput> begun_;  // By name.
  bool has_result_ = false;
  std::vector<std::span<std::byte>> to_fill_;  // What is still missing of each streamed output.
  size_t filled_ = 0;
};

}  // namespace

absl::Status TransferJob(Connection& connection, const Attempt& attempt,
                         v1::RunStreamRequest& request, const std::vector<Upload>& uploads,
                         const std::function<void(const Progress&)>& on_progress, Reply* reply) {
  reply->Clear();
  Transfer transfer(connection, attempt, on_progress, reply);
  return transfer.Explain(transfer.Run(request, uploads));
}

absl::Status TransferSubmission(Connection& connection, const Attempt& attempt,
                                const v1::SubmitJobRequest& request,
                                const std::vector<Upload>& uploads,
                                const std::function<void(const Progress&)>& on_progress,
                                v1::SubmitJobResponse* response) {
  Reply none;
  Transfer transfer(connection, attempt, on_progress, &none);
  return transfer.Explain(transfer.Submit(request, uploads, response));
}

absl::Status TransferResult(Connection& connection, const Attempt& attempt,
                            const v1::GetJobResultRequest& request,
                            const std::function<void(const Progress&)>& on_progress, Reply* reply) {
  reply->Clear();
  Transfer transfer(connection, attempt, on_progress, reply);
  return transfer.Explain(transfer.Fetch(request), "job " + request.id());
}

}  // namespace gpuyard::internal
