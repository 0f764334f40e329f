// NumPy's .npz: a zip archive of .npy files, which are stored or deflated.

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "client/cli/array_files.h"
#include "common/input_file.h"
#include "common/npy.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

// In a field of 32 bits, it says that the value is in the Zip64 form elsewhere.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

struct ZipEntry {
  bool encrypted = false;
  uint16_t method = 0;
  uint32_t crc = 0;
  uint64_t packed_bytes = 0;
  uint64_t bytes = 0;
  uint64_t header_offset = 0;
};

absl::Status DamagedZip() {
  return InvalidFile("it is truncated or damaged, or is not a .npz file; save it with numpy.savez");
}

// Zero if the field is past the end.
template <typename Integer>
Integer ZipField(std::string_view bytes, size_t offset) {
  Integer value = 0;
  if (offset + sizeof value <= bytes.size()) std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

absl::StatusOr<std::string> ReadZipBytes(InputFile& file, uint64_t offset, uint64_t count) {
  if (!file.Seek(offset).ok() || std::cmp_greater(count, *file.remaining())) return DamagedZip();
  std::string bytes(count, '\0');
  RETURN_IF_ERROR(file.Read(std::as_writable_bytes(std::span(bytes))).status());
  return bytes;
}

absl::StatusOr<std::string> ReadZipDirectory(InputFile& file) {
  constexpr int64_t kLongestEnd = 22 + 65535 + 20;
  const int64_t size = *file.remaining();
  const int64_t tail_bytes = std::min(size, kLongestEnd);
  ASSIGN_OR_RETURN(const std::string tail, ReadZipBytes(file, size - tail_bytes, tail_bytes));
  const size_t end = tail.rfind("PK\5\6");
  if (end == std::string::npos) return DamagedZip();
  if (end < 20 || tail.compare(end - 20, 4, "PK\6\7") != 0) {
    return ReadZipBytes(file, ZipField<uint32_t>(tail, end + 16),
                        ZipField<uint32_t>(tail, end + 12));
  }
  ASSIGN_OR_RETURN(const std::string end64,
                   ReadZipBytes(file, ZipField<uint64_t>(tail, end - 20 + 8), 56));
  return ReadZipBytes(file, ZipField<uint64_t>(end64, 48), ZipField<uint64_t>(end64, 40));
}

void ReadZip64Fields(std::string_view extra, ZipEntry& entry) {
  for (size_t at = 0; at + 4 <= extra.size(); at += 4 + ZipField<uint16_t>(extra, at + 2)) {
    if (ZipField<uint16_t>(extra, at) != 1) continue;
    size_t next = at + 4;
    for (uint64_t* field : {&entry.bytes, &entry.packed_bytes, &entry.header_offset}) {
      if (*field == kSeeZip64) *field = ZipField<uint64_t>(extra, std::exchange(next, next + 8));
    }
  }
}

// Gives an entry's bytes, and checks them against its CRC when the last has been read.
class ZipEntryReader {
 public:
  ZipEntryReader(InputFile file, const ZipEntry& entry) : file_(std::move(file)), entry_(entry) {
    inflateInit2(&stream_, -MAX_WBITS);
  }
  ZipEntryReader(const ZipEntryReader&) = delete;
  ZipEntryReader& operator=(const ZipEntryReader&) = delete;
  ~ZipEntryReader() { inflateEnd(&stream_); }

  absl::Status Fill(std::span<std::byte> buffer) {
    ASSIGN_OR_RETURN(const size_t count, entry_.method == 0 ? file_.Read(buffer) : Inflate(buffer));
    // Given no buffer, zlib would start the sum again.
    if (count > 0) crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(buffer.data()), count);
    done_ += count;
    const bool sound = count == buffer.size() && (done_ < entry_.bytes || crc_ == entry_.crc);
    return sound ? absl::OkStatus() : DamagedZip();
  }

 private:
  absl::StatusOr<size_t> Inflate(std::span<std::byte> buffer) {
    size_t filled = 0;
    for (int result = Z_OK; result == Z_OK && filled < buffer.size();) {
      if (stream_.avail_in == 0) {
        ASSIGN_OR_RETURN(stream_.avail_in, file_.Read(packed_));
        stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
      }
      const auto room = static_cast<uInt>(std::min<size_t>(buffer.size() - filled, 1 << 30));
      stream_.next_out = reinterpret_cast<Bytef*>(buffer.data() + filled);
      stream_.avail_out = room;
      result = inflate(&stream_, Z_NO_FLUSH);
      filled += room - stream_.avail_out;
    }
    return filled;
  }

  InputFile file_;
  const ZipEntry entry_;
  z_stream stream_{};
  std::vector<std::byte> packed_ = std::vector<std::byte>(256 << 10);
  uint64_t done_ = 0;
  uLong crc_ = 0;
};

class NpzFile final : public ArrayFile {
 public:
  NpzFile(std::filesystem::path path, std::map<std::string, ZipEntry> entries)
      : path_(std::move(path)), entries_(std::move(entries)) {}

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) names.push_back(name);
    return names;
  }

  absl::StatusOr<Tensor> Read(const std::string& name, DType /*dtype*/) const override {
    // Deflate never packs more tightly, so a larger size is false and must not be allocated.
    constexpr uint64_t kBestRatio = 1032;
    const ZipEntry& entry = entries_.at(name);
    if (entry.encrypted || (entry.method != 0 && entry.method != Z_DEFLATED)) {
      return InvalidFile("it is encrypted, or not packed as NumPy packs; save it with numpy.savez");
    }
    ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path_));
    ASSIGN_OR_RETURN(const std::string header, ReadZipBytes(file, entry.header_offset, 30));
    const uint64_t start = entry.header_offset + header.size() + ZipField<uint16_t>(header, 26) +
                           ZipField<uint16_t>(header, 28);
    if (!header.starts_with("PK\3\4") || !file.Seek(start).ok() ||
        std::cmp_greater(entry.packed_bytes, *file.remaining()) ||
        entry.bytes / (entry.method == 0 ? 1 : kBestRatio) > entry.packed_bytes) {
      return DamagedZip();
    }
    ZipEntryReader reader(std::move(file), entry);
    InputFile member(static_cast<int64_t>(entry.bytes),
                     [&](std::span<std::byte> buffer) { return reader.Fill(buffer); });
    return ReadNpyFrom(member);
  }

 private:
  const std::filesystem::path path_;
  const std::map<std::string, ZipEntry> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ArrayFile>> OpenNpz(const std::filesystem::path& path) {
  constexpr size_t kFixedBytes = 46;
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  if (!file.remaining()) return InvalidFile("a .npz cannot be read from a pipe; save it as a file");
  ASSIGN_OR_RETURN(const std::string directory, ReadZipDirectory(file));
  std::map<std::string, ZipEntry> entries;
  for (std::string_view rest = directory; !rest.empty();) {
    const size_t name_bytes = ZipField<uint16_t>(rest, 28);
    const size_t extra_bytes = ZipField<uint16_t>(rest, 30);
    const size_t all = kFixedBytes + name_bytes + extra_bytes + ZipField<uint16_t>(rest, 32);
    if (!rest.starts_with("PK\1\2") || all > rest.size()) return DamagedZip();
    ZipEntry entry{.encrypted = (ZipField<uint16_t>(rest, 8) & 1) != 0,
                   .method = ZipField<uint16_t>(rest, 10),
                   .crc = ZipField<uint32_t>(rest, 16),
                   .packed_bytes = ZipField<uint32_t>(rest, 20),
                   .bytes = ZipField<uint32_t>(rest, 24),
                   .header_offset = ZipField<uint32_t>(rest, 42)};
    ReadZip64Fields(rest.substr(kFixedBytes + name_bytes, extra_bytes), entry);
    std::string_view name = rest.substr(kFixedBytes, name_bytes);
    // As in NumPy, the last of two entries with one name counts.
    if (absl::ConsumeSuffix(&name, ".npy")) entries[std::string(name)] = entry;
    rest.remove_prefix(all);
  }
  return std::make_unique<NpzFile>(path, std::move(entries));
}

}  // namespace gpuyard::cli
