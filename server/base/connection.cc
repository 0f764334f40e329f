#include "server/base/connection.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "common/unix_socket.h"

namespace gpuyard::server {
namespace {

// Room to write is watched only when needed: the peer's every read would wake the loop.
constexpr uint32_t kReadEvents = EPOLLIN | EPOLLRDHUP;

}  // namespace

Connection::Connection(EventLoop& loop, UniqueFd socket, Reader reader,
                       std::function<void()> on_closed)
    : loop_(loop),
      socket_(std::move(socket)),
      reader_(std::move(reader)),
      on_closed_(std::move(on_closed)) {
  loop_.Watch(socket_.get(), kReadEvents, [this](uint32_t events) { OnEvents(events); });
}

Connection::~Connection() {
  if (socket_.valid()) loop_.Unwatch(socket_.get());
}

void Connection::Send(std::string bytes, int fd) {
  if (!socket_.valid()) return;
  Message message{std::move(bytes)};
  if (unsent_.empty()) {
    if (Write(message, fd)) return;
    loop_.ChangeEvents(socket_.get(), kReadEvents | EPOLLOUT);
  }
  if (fd >= 0 && message.sent == 0) message.fd = UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  unsent_.push_back(std::move(message));
}

void Connection::OnEvents(uint32_t events) {
  if (!unsent_.empty()) {
    while (!unsent_.empty() && Write(unsent_.front(), unsent_.front().fd.get())) {
      unsent_.pop_front();
    }
    if (unsent_.empty()) loop_.ChangeEvents(socket_.get(), kReadEvents);
  }
  if (ReadAll((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0)) return;
  loop_.Unwatch(socket_.get());
  socket_ = {};
  unsent_.clear();
  std::exchange(on_closed_, nullptr)();
}

bool Connection::ReadAll(bool until_closed) {
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count <= 0) return count < 0 && errno == EAGAIN;
    unread_.append(buffer.data(), count);
    std::string_view rest = unread_;
    if (!reader_(rest)) return false;
    unread_.erase(0, unread_.size() - rest.size());
    // A short read has emptied the socket, which saves the call that would say so.
    if (count < std::ssize(buffer) && !until_closed) return true;
  }
}

bool Connection::Write(Message& message, int fd) {
  while (message.sent < message.bytes.size()) {
    const ssize_t sent =
        SendWithFd(socket_.get(), std::string_view(message.bytes).substr(message.sent),
                   message.sent == 0 ? fd : -1, MSG_DONTWAIT);
    if (sent < 0 && errno == EAGAIN) return false;
    if (sent < 0) {
      // The stream now has a gap, so end it. The loop reports that as it would the peer's leaving.
      shutdown(socket_.get(), SHUT_RDWR);
      return true;
    }
    message.sent += sent;
  }
  return true;
}

}  // namespace gpuyard::server
