#include "server/worker/lane_socket.h"

#include <absl/cleanup/cleanup.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "common/unix_socket.h"
#include "server/protocol/wire.h"

namespace gpuyard::server {

std::optional<LaneSocket::Received> LaneSocket::Next() {
  if (!queue_.empty() && unsent_.empty()) {
    // A cancellation may have come while the last stage ran.
    while (Read(MSG_DONTWAIT)) {
    }
  }
  if (queue_.empty()) Flush();
  while (queue_.empty() && !closed_) {
    spin_.Wait([this] { return Read(MSG_DONTWAIT) || closed_; }, [this] { Read(0); });
  }
  if (closed_) return std::nullopt;
  const absl::Cleanup pop = [this] { queue_.pop_front(); };
  return std::move(queue_.front());
}

bool LaneSocket::StaysIdle(std::chrono::milliseconds time) {
  Flush();
  pollfd watched{socket_.get(), POLLIN};
  return queue_.empty() && !closed_ && poll(&watched, 1, static_cast<int>(time.count())) == 0;
}

void LaneSocket::Answer(const WorkerReply& reply, bool may_wait) {
  unsent_ += EncodeReply(reply);
  if (!may_wait) Flush();
}

const RunStage* LaneSocket::NextStage() const {
  return queue_.empty() ? nullptr : std::get_if<RunStage>(&queue_.front().request);
}

void LaneSocket::Flush() {
  for (std::string_view rest = unsent_; !rest.empty() && !closed_;) {
    const ssize_t sent = SendWithFd(socket_.get(), rest, -1);
    closed_ = sent < 0;
    if (sent > 0) rest.remove_prefix(sent);
  }
  unsent_.clear();
}

bool LaneSocket::Read(int flags) {
  std::array<char, 65536> buffer;
  UniqueFd fd;
  const ssize_t count = ReceiveWithFd(socket_.get(), buffer, &fd, flags);
  if (count <= 0) {
    closed_ = closed_ || count == 0 || errno != EAGAIN;
    return false;
  }
  if (fd.valid()) fds_.push_back(std::move(fd));
  partial_.append(buffer.data(), count);
  std::string_view rest = partial_;
  while (const std::optional<std::string_view> body = TakeFrame(rest)) {
    absl::StatusOr<WorkerRequest> request = DecodeRequest(*body);
    if (!request.ok()) {
      closed_ = true;
      return false;
    }
    Accept(*std::move(request));
  }
  partial_.erase(0, partial_.size() - rest.size());
  return true;
}

void LaneSocket::Accept(WorkerRequest request) {
  if (const auto* cancel = std::get_if<CancelJob>(&request)) {
    for (Received& queued : queue_) {
      const auto* stage = std::get_if<RunStage>(&queued.request);
      if (stage != nullptr && stage->job == cancel->job) queued.cancelled = true;
    }
    return;
  }
  const auto* stage = std::get_if<RunStage>(&request);
  if (const RunStage* ahead = NextStage(); stage && ahead && stage->job != ahead->job) {
    spin_.NoteCrowd();
  }
  Received& received = queue_.emplace_back(std::move(request));
  if (std::holds_alternative<MapSlab>(received.request) && !fds_.empty()) {
    received.fd = std::move(fds_.front());
    fds_.pop_front();
  }
}

}  // namespace gpuyard::server
