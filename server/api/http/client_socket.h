#pragma once

#include <openssl/types.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "common/unique_fd.h"
#include "server/base/executor.h"

namespace gpuyard::server {

// One HTTP client's connection, with or without TLS. A timeout on each read would let a client
// trickle bytes for ever, so this requires a rate of progress. One thread uses it, except as noted.
class ClientSocket {
 public:
  // A client must move this much in each period that it is allowed.
  static constexpr size_t kProgressBytes = 64 << 10;

  // `socket` does not block. `tls` may be null.
  ClientSocket(UniqueFd socket, std::shared_ptr<SSL_CTX> tls);

  // Starts a transfer, in which each kProgressBytes may take `period`. Reads fail once they have
  // given `most_bytes`.
  void Expect(Clock::duration period, size_t most_bytes = SIZE_MAX);
  // Says that the server is now the one at work.
  void Rest() { waiting_since_ = Clock::time_point::max(); }

  bool Handshake();
  // The common name of the client's verified certificate, or empty.
  std::string CertificateName() const;

  // Each of these fails if the client has gone, or is too slow.
  bool AwaitBytes();
  ssize_t Read(std::span<char> place);
  ssize_t Write(std::string_view bytes);

  bool HasHungUp() const;
  // Closing a socket that has unread bytes resets it, which can lose the reply. So this ends our
  // side, and drops what still comes for a short while.
  void Close();

  bool has_tls() const { return tls_ != nullptr; }
  bool timed_out() const { return timed_out_; }
  size_t transferred() const { return transferred_; }  // Since Expect.
  int fd() const { return socket_.get(); }

  // Any thread may call these two. The time is the maximum unless the client is being waited for.
  Clock::time_point waiting_since() const { return waiting_since_; }
  void Abort();

 private:
  bool Poll(int16_t events);
  // After a call that moved nothing, waits until it may be tried again.
  bool AwaitRetry(ssize_t result, int16_t events);
  ssize_t Receive(std::span<char> place);
  void Count(size_t bytes);

  const UniqueFd socket_;
  const std::shared_ptr<SSL_CTX> tls_;
  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  std::atomic<Clock::time_point> waiting_since_ = Clock::now();
  Clock::duration period_{};
  size_t most_bytes_ = 0;
  size_t transferred_ = 0;
  bool timed_out_ = false;
  std::array<char, 8192> buffer_;
  std::string_view unread_;
};

}  // namespace gpuyard::server
