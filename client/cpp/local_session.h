// The client's end of a server's local socket (docs/api.md): who we are, and shared memory.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "client/cpp/call.h"
#include "common/unique_fd.h"

namespace gpuyard::internal {

// A segment, mapped into this process.
class Mapping {
 public:
  Mapping(uint64_t id, std::span<std::byte> bytes) : id_(id), bytes_(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  uint64_t id() const { return id_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  uint64_t id_;
  std::span<std::byte> bytes_;
};

// Thread-safe.
class LocalSession {
 public:
  // Fails if the server is on another machine, or in another network namespace.
  static absl::StatusOr<std::unique_ptr<LocalSession>> Open(std::string_view instance_id,
                                                            const Call& call);
  explicit LocalSession(UniqueFd socket) : socket_(std::move(socket)) {}

  // The value of the header that gRPC calls send.
  const std::string& authorization() const { return authorization_; }

  // Whether the server has a card that can take the start of an input while the rest is written.
  // The handshake sets it, before any other thread sees the session.
  bool overlaps_copies = false;

  // False once the server has closed its end. It does not wait.
  bool IsOpen() const;

  // Each gives at least `size` bytes, which are the caller's until it calls Release.
  absl::StatusOr<std::shared_ptr<Mapping>> Allocate(size_t size, const Call& call);
  absl::StatusOr<std::shared_ptr<Mapping>> OpenSegment(uint64_t id, size_t size, const Call& call);
  // It does not wait.
  void Release(std::span<const uint64_t> ids);

 private:
  struct Answer {
    std::string line;
    UniqueFd fd;
  };

  absl::StatusOr<std::shared_ptr<Mapping>> Request(const std::string& line, bool allocates,
                                                   size_t size, const Call& call);
  absl::StatusOr<Answer> Receive(const Call& call);
  // What the socket has no room for goes with the next Send, or during the next Receive.
  absl::Status Send(std::string_view lines);
  absl::StatusOr<std::shared_ptr<Mapping>> Map(uint64_t id, size_t size, int fd);

  UniqueFd socket_;
  std::string authorization_;

  std::mutex sending_;  // Guards `unsent_`.
  std::string unsent_;

  std::timed_mutex mutex_;  // Held from a request to its answer, and guards the rest.
  Answer partial_;
  // A call that ends early leaves its answer to the next, which releases what it allocated.
  enum class Awaited { kNothing, kAllocation, kOpening } awaited_ = Awaited::kNothing;
  std::list<std::shared_ptr<Mapping>> warm_;  // The most recently used first.
};

// Whether that server's local socket is within reach. Over TLS a client opens no session, so this
// is how it finds that the server is on its own machine.
bool ServesOnThisMachine(std::string_view instance_id);

}  // namespace gpuyard::internal
