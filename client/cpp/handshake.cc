#include "client/cpp/handshake.h"

#include "client/cpp/local_endpoint.h"
#include "common/status_macros.h"

namespace gpuyard::internal {
namespace {

absl::StatusOr<v1::GetServerResponse> AskServerAs(Channel& channel, const Attempt& attempt) {
  v1::GetServerResponse server;
  RETURN_IF_ERROR(channel.Send(attempt, v1::GetServerRequest(), &server));
  return server;
}

}  // namespace

absl::StatusOr<Greeting> Greet(Channel& channel, const Call& call) {
  const Address& address = channel.address();
  for (bool last_try = false;; last_try = true) {
    Greeting greeting{.link = channel.NewLink()};
    ASSIGN_OR_RETURN(greeting.server, AskServerAs(channel, {call, *greeting.link}));
    if (address.tls != nullptr) return greeting;
    ASSIGN_OR_RETURN(const std::optional<LocalEndpoint> endpoint, LocalEndpoint::Of(address, call));
    if (!endpoint) return greeting;
    // With no listener, either the server has just stopped, or a firewall rule forwards the port.
    const std::string uids = endpoint->Accounts();
    if (uids.empty() && !last_try) continue;
    greeting.account = {address.text, endpoint->Key(), uids.empty() ? "unknown" : uids};
    return greeting;
  }
}

absl::StatusOr<std::shared_ptr<const ClientIdentity>> Handshake::Ensure(const Call& call) {
  if (auto current = Current()) return current;
  ASSIGN_OR_RETURN(const auto shaking,
                   call.Lock(shaking_, "an answer from the server at " + channel_.address().text));
  if (auto current = Current()) return current;

  std::unique_lock lock(mutex_);
  holds_ = false;
  const std::shared_ptr<const ClientIdentity> last = last_;
  lock.unlock();
  ASSIGN_OR_RETURN(ClientIdentity identity, Shake(call, last.get()));
  lock.lock();
  last_ = std::make_shared<const ClientIdentity>(std::move(identity));
  holds_ = true;
  return last_;
}

void Handshake::Doubt(const ClientIdentity& used) {
  const std::lock_guard lock(mutex_);
  if (last_.get() == &used) holds_ = false;
}

void Handshake::Expire(const ClientIdentity& used) {
  const std::lock_guard lock(mutex_);
  if (last_ == nullptr || last_->session != used.session) return;
  holds_ = false;
  last_ = nullptr;
}

bool Handshake::HasSession() {
  const std::lock_guard lock(mutex_);
  return last_ != nullptr && last_->session != nullptr;
}

std::shared_ptr<const ClientIdentity> Handshake::Current() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const ClientIdentity> current = holds_ ? last_ : nullptr;
  lock.unlock();
  // TLS checks each new connection by itself.
  if (current == nullptr || channel_.address().tls != nullptr) return current;
  const bool session_closed = current->session != nullptr && !current->session->IsOpen();
  return session_closed || !Channel::IsConnected(*current->link) ? nullptr : current;
}

absl::StatusOr<ClientIdentity> Handshake::Shake(const Call& call, const ClientIdentity* last) {
  channel_.LookUpAgain(call);
  ASSIGN_OR_RETURN(const Greeting greeting, Greet(channel_, call));
  if (greeting.account && server_ == Server::kShared) {
    RETURN_IF_ERROR(CheckKnownServer(*greeting.account));
  }
  ClientIdentity identity{.link = greeting.link, .instance_id = greeting.server.instance_id()};
  if (channel_.address().tls != nullptr) return identity;
  // Other threads' jobs may be using the last session's shared memory.
  if (last != nullptr && last->instance_id == identity.instance_id && last->session != nullptr &&
      last->session->IsOpen()) {
    identity.session = last->session;
    return identity;
  }
  ASSIGN_OR_RETURN(identity.session, OpenSession(call, greeting));
  if (identity.session != nullptr) return identity;

  // A server that has just gone must not pass for one on another machine.
  ASSIGN_OR_RETURN(const v1::GetServerResponse again, AskServerAs(channel_, identity.For(call)));
  if (again.instance_id() != identity.instance_id) {
    return absl::UnavailableError("it has just restarted");
  }
  ASSIGN_OR_RETURN(identity.guest, GuestKeyFor(greeting.server.node_id()));
  return identity;
}

absl::StatusOr<std::shared_ptr<LocalSession>> Handshake::OpenSession(const Call& call,
                                                                     const Greeting& greeting) {
  auto opened = LocalSession::Open(greeting.server.instance_id(), call);
  if (!opened.ok()) {
    RETURN_IF_ERROR(call.Check());
    return nullptr;
  }
  // Anyone can listen on an abstract socket, so the server must know the token.
  const auto known = AskServerAs(channel_, {call, *greeting.link, opened->get()});
  if (absl::IsUnauthenticated(known.status())) return nullptr;
  RETURN_IF_ERROR(known.status());
  (*opened)->overlaps_copies = known->overlaps_copies();
  return std::shared_ptr<LocalSession>(*std::move(opened));
}

}  // namespace gpuyard::internal
