#include "server/store/bundle.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <cstring>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kBundleMagic = "gpuyard1";
constexpr int64_t kFooterBytes = sizeof(int64_t) + kBundleMagic.size() + sizeof(uint32_t);
// The database needs some of the disk too.
constexpr int64_t kSparedBytes = int64_t{4} << 20;
constexpr int64_t kCheckStepBytes = int64_t{1} << 20;

template <typename Number>
std::string_view BytesOf(const Number& number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

absl::Status DiskFull(const std::filesystem::path& path, std::string_view detail) {
  return MakeError(
      absl::StatusCode::kResourceExhausted, "DISK_FULL",
      absl::StrCat("the server's disk is full at ", path.parent_path().string(), detail,
                   "; `gpuyard doctor` says whose results and named tensors fill it. "
                   "Delete or free some, or ask an admin to make room"));
}

absl::Status FileError(const std::filesystem::path& path, int error) {
  if (error == ENOSPC || error == EDQUOT) return DiskFull(path, "");
  return MakeError(
      absl::StatusCode::kFailedPrecondition, "STATE_NOT_STORED",
      absl::ErrnoToStatus(error, absl::StrCat("cannot use ", path.string())).message());
}

// Puts a new name on the disk.
absl::Status SyncFolderOf(const std::filesystem::path& path) {
  const UniqueFd folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder.valid() && fsync(folder.get()) == 0 ? absl::OkStatus() : FileError(path, errno);
}

}  // namespace

int64_t BundleWriter::RoomIn(const std::filesystem::path& folder) {
  struct statvfs disk{};
  if (statvfs(folder.c_str(), &disk) != 0) return 0;
  return static_cast<int64_t>(disk.f_bavail * disk.f_frsize) - kSparedBytes;
}

absl::StatusOr<BundleWriter> BundleWriter::Create(std::filesystem::path path,
                                                  int64_t expected_bytes) {
  // It may be missing because the disk was full when the server started.
  if (mkdir(path.parent_path().c_str(), 0700) == 0) {
    RETURN_IF_ERROR(SyncFolderOf(path.parent_path()));
  } else if (errno != EEXIST) {
    return FileError(path, errno);
  }
  if (expected_bytes > RoomIn(path.parent_path())) {
    return DiskFull(path, absl::StrCat(", and ", BytesText(expected_bytes), " more is needed"));
  }
  BundleWriter writer;
  writer.file_ = UniqueFd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!writer.file_.valid()) return FileError(path, errno);
  writer.path_ = std::move(path);
  return writer;
}

absl::Status BundleWriter::Append(std::string_view bytes) {
  checksum_ = absl::ExtendCrc32c(checksum_, bytes);
  size_ += std::ssize(bytes);
  while (!bytes.empty()) {
    const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return FileError(path_, errno);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> BundleWriter::Commit(std::string_view message) {
  RETURN_IF_ERROR(Append(message));
  RETURN_IF_ERROR(Append(absl::StrCat(BytesOf(int64_t{std::ssize(message)}), kBundleMagic)));
  RETURN_IF_ERROR(Append(BytesOf(static_cast<uint32_t>(checksum_))));
  if (fdatasync(file_.get()) != 0) return FileError(path_, errno);
  RETURN_IF_ERROR(SyncFolderOf(path_));
  return size_;
}

absl::StatusOr<BundleReader> BundleReader::Open(std::filesystem::path path) {
  BundleReader reader;
  reader.path_ = std::move(path);
  reader.file_ = UniqueFd(open(reader.path_.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if (!reader.file_.valid() || fstat(reader.file_.get(), &facts) != 0) {
    return errno == ENOENT ? reader.Damaged() : FileError(reader.path_, errno);
  }
  if (facts.st_size < kFooterBytes) return reader.Damaged();

  const int64_t checked = facts.st_size - int64_t{sizeof(uint32_t)};
  absl::crc32c_t checksum{0};
  std::string piece;
  for (int64_t offset = 0; offset < checked; offset += std::ssize(piece)) {
    piece.resize(std::min(kCheckStepBytes, checked - offset));
    RETURN_IF_ERROR(reader.ReadAt(offset, std::as_writable_bytes(std::span(piece))));
    checksum = absl::ExtendCrc32c(checksum, piece);
  }
  std::string footer(kFooterBytes, '\0');
  const int64_t before_footer = facts.st_size - kFooterBytes;
  RETURN_IF_ERROR(reader.ReadAt(before_footer, std::as_writable_bytes(std::span(footer))));
  int64_t message_bytes = 0;
  std::memcpy(&message_bytes, footer.data(), sizeof(message_bytes));
  if (!footer.ends_with(absl::StrCat(kBundleMagic, BytesOf(static_cast<uint32_t>(checksum)))) ||
      message_bytes < 0 || message_bytes > before_footer) {
    return reader.Damaged();
  }
  reader.end_ = before_footer - message_bytes;
  reader.message_.resize(message_bytes);
  RETURN_IF_ERROR(reader.ReadAt(reader.end_, std::as_writable_bytes(std::span(reader.message_))));
  return reader;
}

absl::Status BundleReader::Read(std::span<std::byte> bytes) {
  if (std::ssize(bytes) > bytes_left()) return Damaged();
  return ReadAt(std::exchange(offset_, offset_ + std::ssize(bytes)), bytes);
}

absl::Status BundleReader::ReadAt(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return Damaged();
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status BundleReader::Damaged() const {
  return MakeError(
      absl::StatusCode::kDataLoss, "JOB_DAMAGED",
      absl::StrCat(path_.string(), " on the server is missing or damaged; submit the job again"));
}

}  // namespace gpuyard::server
