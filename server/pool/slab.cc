#include "server/pool/slab.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>

#include "common/text.h"

namespace gpuyard::server {
namespace {

std::atomic<uint64_t> next_id = 1;

}  // namespace

absl::StatusOr<std::shared_ptr<Slab>> Slab::OnHost(int64_t bytes, uint64_t session) {
  UniqueFd fd(memfd_create("gpuyard", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  void* data = MAP_FAILED;
  // Sealed, since a client that shrank the file would crash everyone who maps it.
  if (fd.valid() && ftruncate(fd.get(), bytes) == 0 &&
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  }
  if (data == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", BytesText(bytes), " of host memory"))
            .message());
  }
  return std::make_shared<Slab>(bytes, session, std::move(fd), static_cast<std::byte*>(data));
}

std::shared_ptr<Slab> Slab::OnDevice(int64_t bytes) {
  return std::make_shared<Slab>(bytes, kNoSession, UniqueFd(), nullptr);
}

Slab::Slab(int64_t size, uint64_t owner, UniqueFd file, std::byte* mapping)
    : id(next_id++), bytes(size), session(owner), fd(std::move(file)), data(mapping) {}

Slab::~Slab() {
  if (data == nullptr) return;
  if (!left_to_client) madvise(data, bytes, MADV_REMOVE);
  munmap(data, bytes);
}

}  // namespace gpuyard::server
