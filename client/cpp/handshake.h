// Decides whether a server may be sent anything, and as whom. gRPC reconnects without a word, so
// the answer lasts only while the connection that it was given for does.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "client/cpp/channel.h"
#include "client/cpp/guest_key.h"
#include "client/cpp/known_servers.h"
#include "client/cpp/local_session.h"

namespace gpuyard::internal {

// What a handshake found. With TLS it has neither a session nor a guest's key.
struct ClientIdentity {
  std::shared_ptr<Link> link;
  std::string instance_id;
  std::shared_ptr<LocalSession> session;
  std::optional<GuestKey> guest;

  Attempt For(const Call& call) const {
    return {call, *link, session.get(), guest ? &*guest : nullptr};
  }
};

// A server's answer to a call that tells it nothing.
struct Greeting {
  std::shared_ptr<Link> link;
  v1::GetServerResponse server;
  std::optional<ServerAccount> account;  // Empty unless the address is a LocalEndpoint without TLS.
};

// It makes a new connection. An older one may lead to a false server that has since given the
// port back, so the port's listener says nothing about it.
absl::StatusOr<Greeting> Greet(Channel& channel, const Call& call);

// Thread-safe.
class Handshake {
 public:
  // A private server is this process's own child, so its account needs no check.
  enum class Server : uint8_t { kShared, kPrivate };

  Handshake(Channel& channel, Server server) : channel_(channel), server_(server) {}

  // Shakes hands, unless the last handshake still holds.
  absl::StatusOr<std::shared_ptr<const ClientIdentity>> Ensure(const Call& call);

  // Each makes the next Ensure shake hands, unless a handshake has already replaced `used`. The
  // second also gives up its session.
  void Doubt(const ClientIdentity& used);
  void Expire(const ClientIdentity& used);

  // True if the last handshake proved that the server is on this machine.
  bool HasSession();

 private:
  // Null unless the last handshake still holds.
  std::shared_ptr<const ClientIdentity> Current();
  absl::StatusOr<ClientIdentity> Shake(const Call& call, const ClientIdentity* last);
  // Gives null if the server's local socket is out of reach.
  absl::StatusOr<std::shared_ptr<LocalSession>> OpenSession(const Call& call,
                                                            const Greeting& greeting);

  Channel& channel_;
  const Server server_;

  std::timed_mutex shaking_;
  std::mutex mutex_;  // Guards the next two, and is never held during a call.
  std::shared_ptr<const ClientIdentity> last_;
  bool holds_ = false;
};

}  // namespace gpuyard::internal
