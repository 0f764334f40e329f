#include "server/auth/local_socket.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <grp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "common/unix_socket.h"
#include "server/base/digest.h"
#include "server/base/user_name.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {
namespace {

constexpr size_t kMaxSessions = 20'000;
constexpr size_t kMaxSegments = 256;
constexpr size_t kMaxLineBytes = 100;
// Each may hold a descriptor open, so a client that never reads is dropped.
constexpr size_t kMaxUnreadAnswers = 16;

// As slow as UserName.
bool IsAdmin(const ucred& peer, std::string_view user) {
  if (peer.uid == 0 || peer.uid == geteuid()) return true;
  std::vector<char> buffer(1 << 18);
  group entry{};
  group* found = nullptr;
  getgrnam_r("gpuyard-admin", &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return false;
  for (char** member = found->gr_mem; *member != nullptr; ++member) {
    if (user == *member) return true;
  }
  return peer.gid == found->gr_gid;
}

}  // namespace

absl::Status LocalSocket::Listen(std::string_view instance_id, bool gives_sessions) {
  gives_sessions_ = gives_sessions;
  const std::string name = LocalSocketName(instance_id);
  // Node.js 20 pads an abstract name with zeros, which makes it another name.
  std::string padded = name;
  padded.resize(sizeof(sockaddr_un::sun_path));
  for (const std::string& spelling : {name, padded}) {
    ASSIGN_OR_RETURN(listeners_.emplace_back(), ListenUnix(spelling));
    loop_.Post([this, fd = listeners_.back().get()] {
      loop_.Watch(fd, EPOLLIN, [this, fd](uint32_t /*events*/) { AcceptAll(fd); });
    });
  }
  return absl::OkStatus();
}

std::shared_ptr<Session> LocalSocket::FindSession(std::string_view token) {
  const std::lock_guard lock(mutex_);
  const auto found = session_by_token_.find(token);
  return found == session_by_token_.end() ? nullptr : found->second;
}

void LocalSocket::AcceptAll(int listener) {
  while (true) {
    UniqueFd socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket.valid()) {
      // Out of descriptors, most likely. No new event will come for those who are waiting.
      if (errno != EAGAIN) {
        loop_.PostAfter(std::chrono::milliseconds(100), [this, listener] { AcceptAll(listener); });
      }
      return;
    }
    if (!gives_sessions_) continue;
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) continue;
    loop_.Offload([this, socket = std::move(socket), peer]() mutable {
      // No account may pass for the callers who have proved nothing.
      std::string user = UserName(peer.uid, kAnonymous);
      const bool is_admin = IsAdmin(peer, user);
      loop_.Post(
          [this, socket = std::move(socket), user = std::move(user), is_admin,
           pid = peer.pid]() mutable { Open(std::move(socket), std::move(user), is_admin, pid); });
    });
  }
}

void LocalSocket::Open(UniqueFd socket, std::string user, bool is_admin, pid_t pid) {
  // Its client carries on without a session.
  if (clients_.size() >= kMaxSessions) return;
  Client& client = clients_[++last_session_];
  client.session = std::make_shared<Session>(last_session_, std::move(user), is_admin, pid);
  client.token = RandomHex(16);
  client.connection = std::make_unique<Connection>(
      loop_, std::move(socket),
      [this, &client](std::string_view& bytes) { return Read(client, bytes); },
      [this, &client] { Close(client); });
  {
    const std::lock_guard lock(mutex_);
    session_by_token_.emplace(client.token, client.session);
  }
  client.connection->Send(absl::StrCat("gpuyard-local 1 ", client.token, "\n"));
}

void LocalSocket::Close(Client& client) {
  {
    const std::lock_guard lock(mutex_);
    session_by_token_.erase(client.token);
  }
  Session& session = *client.session;
  session.open = false;
  while (!session.segments.empty()) session.Abandon(session.segments.begin()->first);
  const uint64_t id = session.id;
  host_memory_.ReleaseSession(id);
  clients_.erase(id);
}

bool LocalSocket::Read(Client& client, std::string_view& bytes) {
  for (size_t end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    if (!Handle(client, bytes.substr(0, end))) return false;
    bytes.remove_prefix(end + 1);
  }
  return bytes.size() <= kMaxLineBytes;
}

bool LocalSocket::Handle(Client& client, std::string_view line) {
  Session& session = *client.session;
  const std::pair<std::string_view, std::string_view> words =
      absl::StrSplit(line, absl::MaxSplits(' ', 1));
  uint64_t number = 0;
  const std::string_view verb = absl::SimpleAtoi(words.second, &number) ? words.first : "";
  absl::StatusOr<BlockRef> segment = absl::NotFoundError("the session holds no such segment");
  if (verb == "release") {
    session.segments.erase(number);
    return true;
  }
  if (verb == "alloc") {
    segment = Allocate(session, number);
  } else if (verb != "open") {
    segment = absl::InvalidArgumentError("expected alloc, open or release, and a number");
  } else if (session.segments.contains(number)) {
    segment = session.segments.at(number);
  }
  if (segment.ok()) {
    const Slab& slab = *(*segment)->slab;
    client.connection->Send(absl::StrCat("ok ", slab.id, " ", slab.bytes, "\n"), slab.fd.get());
  } else {
    client.connection->Send(absl::StrCat("error ", segment.status().message(), "\n"));
  }
  return client.connection->unsent() <= kMaxUnreadAnswers;
}

absl::StatusOr<BlockRef> LocalSocket::Allocate(Session& session, uint64_t bytes) {
  if (session.segments.size() >= kMaxSegments) {
    return absl::ResourceExhaustedError(absl::StrCat("the limit is ", kMaxSegments, " segments"));
  }
  // A segment is taken before its job has reserved anything, so waiting jobs could hold each
  // other's memory. All sessions together therefore get only a share of it, and past that clients
  // stream. While nothing else holds any, there is no such other job.
  int64_t room = host_memory_.capacity() / (host_memory_.live() == 0 ? 2 : 8);
  for (const auto& [id, client] : clients_) {
    for (const auto& [slab, block] : client.session->segments) room -= block->bytes;
  }
  room =
      std::clamp<int64_t>(room, 0, host_memory_.available()) / kBufferAlignment * kBufferAlignment;
  if (bytes == 0 || bytes > static_cast<uint64_t>(room)) {
    return absl::ResourceExhaustedError(absl::StrCat("there is room for ", BytesText(room)));
  }
  const Ledger::Request request{RoundUp(static_cast<int64_t>(bytes), kBufferAlignment), session.id};
  ASSIGN_OR_RETURN(const std::vector<BlockRef> blocks, host_memory_.Allocate({&request, 1}));
  return session.segments[blocks[0]->slab->id] = blocks[0];
}

}  // namespace gpuyard::server
