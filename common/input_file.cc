#include "common/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/status_macros.h"

namespace gpuyard {

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  InputFile file;
  file.fd_ = UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if (!file.fd_.valid() || fstat(file.fd_.get(), &facts) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open it");
  }
  if (S_ISREG(facts.st_mode)) file.remaining_ = facts.st_size;
  return file;
}

absl::Status InputFile::Seek(uint64_t offset) {
  const off_t size = lseek(fd_.get(), 0, SEEK_END);
  if (size < 0 || std::cmp_greater(offset, size)) return absl::OutOfRangeError("it ends too soon");
  remaining_ = size - lseek(fd_.get(), static_cast<off_t>(offset), SEEK_SET);
  return absl::OkStatus();
}

absl::StatusOr<size_t> InputFile::Read(std::span<std::byte> buffer) {
  if (fill_) {
    buffer = buffer.first(std::min<size_t>(buffer.size(), *remaining_));
    RETURN_IF_ERROR(fill_(buffer));
    *remaining_ -= std::ssize(buffer);
    return buffer.size();
  }
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = read(fd_.get(), buffer.data() + filled, buffer.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count > 0) filled += count;
  }
  if (remaining_) *remaining_ -= static_cast<int64_t>(filled);
  return filled;
}

}  // namespace gpuyard
