#include "server/api/http/client_socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

constexpr std::chrono::seconds kLingerTime{5};

}  // namespace

ClientSocket::ClientSocket(UniqueFd socket, std::shared_ptr<SSL_CTX> tls)
    : socket_(std::move(socket)), tls_(std::move(tls)), session_(nullptr, SSL_free) {}

void ClientSocket::Expect(Clock::duration period, size_t most_bytes) {
  waiting_since_ = Clock::now();
  period_ = period;
  most_bytes_ = most_bytes;
  transferred_ = 0;
}

bool ClientSocket::Handshake() {
  if (tls_ == nullptr) return true;
  session_.reset(SSL_new(tls_.get()));
  if (session_ == nullptr || SSL_set_fd(session_.get(), fd()) != 1) return false;
  while (true) {
    const int result = SSL_accept(session_.get());
    if (result == 1) return true;
    if (!AwaitRetry(result, POLLIN)) return false;
  }
}

std::string ClientSocket::CertificateName() const {
  const X509* certificate = has_tls() ? SSL_get0_peer_certificate(session_.get()) : nullptr;
  if (certificate == nullptr || SSL_get_verify_result(session_.get()) != X509_V_OK) return "";
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return "";
  unsigned char* text = nullptr;
  const int size =
      ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  if (size < 0) return "";
  std::string name(reinterpret_cast<const char*>(text), size);
  OPENSSL_free(text);
  return name;
}

bool ClientSocket::AwaitBytes() {
  if (!unread_.empty()) return true;
  const ssize_t size = Receive(buffer_);
  if (size > 0) unread_ = {buffer_.data(), static_cast<size_t>(size)};
  return size > 0;
}

ssize_t ClientSocket::Read(std::span<char> place) {
  if (transferred_ >= most_bytes_) return -1;
  ssize_t size = -1;
  if (unread_.empty() && place.size() >= buffer_.size()) {
    size = Receive(place);
  } else if (AwaitBytes()) {
    size = static_cast<ssize_t>(unread_.copy(place.data(), place.size()));
    unread_.remove_prefix(size);
  }
  if (size > 0) Count(size);
  return size;
}

ssize_t ClientSocket::Write(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const int most = static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX));
  while (true) {
    const ssize_t size = has_tls() ? SSL_write(session_.get(), bytes.data(), most)
                                   : send(fd(), bytes.data(), most, MSG_NOSIGNAL);
    if (size > 0) {
      Count(size);
      return size;
    }
    if (!AwaitRetry(size, POLLOUT)) return -1;
  }
}

bool ClientSocket::HasHungUp() const {
  pollfd watched{fd(), POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

void ClientSocket::Close() {
  if (session_ != nullptr && SSL_is_init_finished(session_.get()) == 1) {
    SSL_shutdown(session_.get());
  }
  shutdown(fd(), SHUT_WR);
  Expect(kLingerTime);
  // With MSG_TRUNC, the bytes are dropped and never copied.
  while (Poll(POLLIN) && recv(fd(), nullptr, 1 << 20, MSG_TRUNC) > 0) {
  }
}

void ClientSocket::Abort() {
  shutdown(fd(), SHUT_RDWR);
  Rest();
}

bool ClientSocket::Poll(int16_t events) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::hours(1);
  while (true) {
    const Clock::time_point since = waiting_since_;
    if (since == Clock::time_point::max()) return false;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(since + period_ - Clock::now());
    if (left.count() <= 0) {
      timed_out_ = true;
      return false;
    }
    pollfd watched{fd(), events};
    const int ready = poll(&watched, 1, static_cast<int>(std::min(left, kLongest).count()));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) return false;
  }
}

bool ClientSocket::AwaitRetry(ssize_t result, int16_t events) {
  if (!has_tls()) return result < 0 && (errno == EAGAIN || errno == EINTR) && Poll(events);
  const int error = SSL_get_error(session_.get(), static_cast<int>(result));
  ERR_clear_error();
  if (error == SSL_ERROR_WANT_READ) return Poll(POLLIN);
  return error == SSL_ERROR_WANT_WRITE && Poll(POLLOUT);
}

ssize_t ClientSocket::Receive(std::span<char> place) {
  const int most = static_cast<int>(std::min<size_t>(place.size(), INT_MAX));
  while (true) {
    const ssize_t size = has_tls() ? SSL_read(session_.get(), place.data(), most)
                                   : recv(fd(), place.data(), most, 0);
    if (size > 0) return size;
    if (!AwaitRetry(size, POLLIN)) return -1;
  }
}

void ClientSocket::Count(size_t bytes) {
  const size_t before = std::exchange(transferred_, transferred_ + bytes);
  if (before / kProgressBytes != transferred_ / kProgressBytes) waiting_since_ = Clock::now();
}

}  // namespace gpuyard::server
