#pragma once

#include <mutex>
#include <unordered_map>

#include "server/base/connection.h"
#include "server/jobs/session.h"
#include "server/pool/ledger.h"

namespace gpuyard::server {

// The socket on which clients of this machine prove who they are and get shared memory.
// docs/api.md gives its protocol.
class LocalSocket {
 public:
  LocalSocket(EventLoop& loop, Ledger& host_memory) : loop_(loop), host_memory_(host_memory) {}

  // Call it once, from any thread. Without `gives_sessions` it hangs up on everybody, which still
  // shows a client that the server is on its machine.
  absl::Status Listen(std::string_view instance_id, bool gives_sessions);

  // The open session with this token, or null. Thread-safe.
  std::shared_ptr<Session> FindSession(std::string_view token);

 private:
  struct Client {
    std::shared_ptr<Session> session;
    std::string token;
    std::unique_ptr<Connection> connection;
  };

  void AcceptAll(int listener);
  void Open(UniqueFd socket, std::string user, bool is_admin, pid_t pid);
  void Close(Client& client);
  // These return whether the client may stay.
  bool Read(Client& client, std::string_view& bytes);
  bool Handle(Client& client, std::string_view line);
  absl::StatusOr<BlockRef> Allocate(Session& session, uint64_t bytes);

  EventLoop& loop_;
  Ledger& host_memory_;
  std::vector<UniqueFd> listeners_;
  bool gives_sessions_ = false;
  uint64_t last_session_ = kNoSession;
  std::unordered_map<uint64_t, Client> clients_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>, std::less<>> session_by_token_;
};

}  // namespace gpuyard::server
