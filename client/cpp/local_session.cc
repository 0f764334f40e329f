#include "client/cpp/local_session.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <vector>

#include "client/cpp/messages.h"
#include "common/huge_pages.h"
#include "common/status_macros.h"
#include "common/unix_socket.h"

namespace gpuyard::internal {
namespace {

constexpr size_t kWarmMappings = 16;
constexpr size_t kMaxLineBytes = 4096;
// Keepalive pings do not watch this socket, so a frozen server is noticed by this.
constexpr Seconds kAnswerTimeout(60);

struct Grant {
  uint64_t id = 0;
  size_t size = 0;
};

std::optional<Grant> ParseGrant(std::string_view line) {
  const std::vector<std::string_view> words = absl::StrSplit(line, ' ');
  Grant grant;
  if (words.size() < 3 || words[0] != "ok" || !absl::SimpleAtoi(words[1], &grant.id) ||
      !absl::SimpleAtoi(words[2], &grant.size)) {
    return std::nullopt;
  }
  return grant;
}

absl::Status Closed() { return absl::UnavailableError("the server closed its local socket"); }

}  // namespace

bool ServesOnThisMachine(std::string_view instance_id) {
  const absl::Status status = ConnectUnix(LocalSocketName(instance_id), SOCK_NONBLOCK).status();
  return status.ok() || absl::IsAborted(status);
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

absl::StatusOr<std::unique_ptr<LocalSession>> LocalSession::Open(std::string_view instance_id,
                                                                 const Call& call) {
  absl::StatusOr<UniqueFd> socket;
  while (absl::IsAborted(
      (socket = ConnectUnix(LocalSocketName(instance_id), SOCK_NONBLOCK)).status())) {
    RETURN_IF_ERROR(call.Sleep(Call::kCheckInterval, "the server's local socket"));
  }
  RETURN_IF_ERROR(socket.status());
  auto session = std::make_unique<LocalSession>(*std::move(socket));
  ASSIGN_OR_RETURN(const Answer greeting, session->Receive(call));
  std::string_view token = greeting.line;
  if (!absl::ConsumePrefix(&token, "gpuyard-local 1 ") ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::UnimplementedError("the local socket speaks another protocol");
  }
  session->authorization_ = absl::StrCat("Bearer ", token);
  return session;
}

bool LocalSession::IsOpen() const {
  pollfd hangup{.fd = socket_.get(), .events = POLLRDHUP};
  return poll(&hangup, 1, 0) <= 0;
}

absl::StatusOr<std::shared_ptr<Mapping>> LocalSession::Allocate(size_t size, const Call& call) {
  return Request(absl::StrCat("alloc ", size, "\n"), /*allocates=*/true, size, call);
}

absl::StatusOr<std::shared_ptr<Mapping>> LocalSession::OpenSegment(uint64_t id, size_t size,
                                                                   const Call& call) {
  return Request(absl::StrCat("open ", id, "\n"), /*allocates=*/false, size, call);
}

// It has no answer. If it fails the session is over, which releases everything.
void LocalSession::Release(std::span<const uint64_t> ids) {
  std::string lines;
  for (const uint64_t id : ids) absl::StrAppend(&lines, "release ", id, "\n");
  Send(lines).IgnoreError();
}

absl::StatusOr<std::shared_ptr<Mapping>> LocalSession::Request(const std::string& line,
                                                               bool allocates, size_t size,
                                                               const Call& call) {
  ASSIGN_OR_RETURN(const auto lock, call.Lock(mutex_, "shared memory from the server"));
  if (awaited_ != Awaited::kNothing) {
    ASSIGN_OR_RETURN(const Answer abandoned, Receive(call));
    const std::optional<Grant> grant = ParseGrant(abandoned.line);
    if (grant && awaited_ == Awaited::kAllocation) Release({&grant->id, 1});
  }
  awaited_ = allocates ? Awaited::kAllocation : Awaited::kOpening;
  RETURN_IF_ERROR(Send(line));
  ASSIGN_OR_RETURN(const Answer answer, Receive(call));
  awaited_ = Awaited::kNothing;

  const std::optional<Grant> grant = ParseGrant(answer.line);
  if (!grant) return absl::ResourceExhaustedError(absl::StrCat("shared memory: ", answer.line));
  absl::StatusOr<std::shared_ptr<Mapping>> mapping =
      grant->size >= size ? Map(grant->id, grant->size, answer.fd.get())
                          : BadResponse("a shared-memory segment is too small");
  if (!mapping.ok() && allocates) Release({&grant->id, 1});
  return mapping;
}

absl::StatusOr<LocalSession::Answer> LocalSession::Receive(const Call& call) {
  const Clock::time_point limit = After(kAnswerTimeout);
  // One answer at most is on its way, so nothing follows its newline.
  while (!partial_.line.ends_with('\n')) {
    RETURN_IF_ERROR(Send(""));
    pollfd readable{.fd = socket_.get(), .events = POLLIN};
    if (poll(&readable, 1, Call::kCheckInterval.count()) <= 0) {
      RETURN_IF_ERROR(call.Check());
      if (Clock::now() > limit) return absl::UnavailableError("the local socket does not answer");
      continue;
    }
    std::array<char, 256> buffer{};
    const ssize_t count = ReceiveWithFd(socket_.get(), buffer, &partial_.fd);
    if (count <= 0 || partial_.line.size() > kMaxLineBytes) return Closed();
    partial_.line.append(buffer.data(), count);
  }
  partial_.line.pop_back();
  return std::exchange(partial_, {});
}

absl::Status LocalSession::Send(std::string_view lines) {
  const std::lock_guard lock(sending_);
  unsent_ += lines;
  if (unsent_.empty()) return absl::OkStatus();
  const ssize_t sent = SendWithFd(socket_.get(), unsent_, -1);
  if (sent < 0 && errno != EAGAIN) return Closed();
  unsent_.erase(0, std::max<ssize_t>(sent, 0));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Mapping>> LocalSession::Map(uint64_t id, size_t size, int fd) {
  const auto warm = std::ranges::find_if(warm_, [&](const std::shared_ptr<Mapping>& mapping) {
    return mapping->id() == id && mapping->bytes().size() == size;
  });
  if (warm != warm_.end()) {
    warm_.splice(warm_.begin(), warm_, warm);
    return warm_.front();
  }
  if (fd < 0) {
    return absl::ResourceExhaustedError(
        "cannot receive shared memory; this process may have too many open files");
  }
  // Touching a page past the file's end would end the process.
  struct stat file{};
  if (fstat(fd, &file) != 0 || static_cast<size_t>(file.st_size) < size) {
    return BadResponse("a shared-memory segment is smaller than its stated size");
  }
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map shared memory");
  warm_.push_front(std::make_shared<Mapping>(id, std::span(static_cast<std::byte*>(data), size)));
  PopulateInHugePages(warm_.front()->bytes());
  if (warm_.size() > kWarmMappings) warm_.pop_back();
  return warm_.front();
}

}  // namespace gpuyard::internal
