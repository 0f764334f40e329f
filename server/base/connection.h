#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>

#include "common/unique_fd.h"
#include "server/base/event_loop.h"

namespace gpuyard::server {

// A Unix stream socket that never blocks the loop. Use it only from the loop's actions.
class Connection {
 public:
  // Takes what it can use off the front of the unread bytes. False hangs up.
  using Reader = std::function<bool(std::string_view& bytes)>;

  // `on_closed` runs once, when either side hangs up, and may destroy the connection.
  Connection(EventLoop& loop, UniqueFd socket, Reader reader, std::function<void()> on_closed);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // `fd`, unless it is -1, is passed along and stays the caller's.
  void Send(std::string bytes, int fd = -1);

  // Messages that the peer has had no room for.
  size_t unsent() const { return unsent_.size(); }

 private:
  struct Message {
    std::string bytes;
    size_t sent = 0;
    UniqueFd fd;
  };

  void OnEvents(uint32_t events);
  // Returns whether the connection is still open.
  bool ReadAll(bool until_closed);
  // Returns whether the socket is done with the message.
  bool Write(Message& message, int fd);

  EventLoop& loop_;
  UniqueFd socket_;
  Reader reader_;
  std::function<void()> on_closed_;
  std::string unread_;
  std::deque<Message> unsent_;
};

}  // namespace gpuyard::server
