// The files of detached jobs and named tensors. A bundle is tensors' bytes, then a message that
// describes them, the message's size in eight bytes, "gpuyard1", and the CRC-32C of all that in
// four bytes. Numbers are little-endian. Every call blocks.
#pragma once

#include <absl/crc/crc32c.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <span>
#include <string>

#include "common/unique_fd.h"

namespace gpuyard::server {

class BundleWriter {
 public:
  static int64_t RoomIn(const std::filesystem::path& folder);
  // Refuses if `expected_bytes` would all but fill the disk. A full disk gives DISK_FULL.
  static absl::StatusOr<BundleWriter> Create(std::filesystem::path path, int64_t expected_bytes);

  absl::Status Append(std::string_view bytes);
  // Returns the file's size once it and its name are on the disk.
  absl::StatusOr<int64_t> Commit(std::string_view message);

 private:
  std::filesystem::path path_;
  UniqueFd file_;
  absl::crc32c_t checksum_{0};
  int64_t size_ = 0;
};

class BundleReader {
 public:
  // Checks the whole file. One that is missing or damaged gives DATA_LOSS.
  static absl::StatusOr<BundleReader> Open(std::filesystem::path path);

  std::string TakeMessage() { return std::move(message_); }
  int64_t bytes_left() const { return end_ - offset_; }
  absl::Status Read(std::span<std::byte> bytes);
  void Skip(int64_t bytes) { offset_ += bytes; }
  // It does not move the place from which Read goes on. Thread-safe.
  absl::Status ReadAt(int64_t offset, std::span<std::byte> bytes) const;

 private:
  absl::Status Damaged() const;

  std::filesystem::path path_;
  UniqueFd file_;
  std::string message_;
  int64_t offset_ = 0;
  int64_t end_ = 0;
};

}  // namespace gpuyard::server
