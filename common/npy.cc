#include "common/npy.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "common/input_file.h"
#include "common/npy_header.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

static_assert(std::endian::native == std::endian::little);

absl::Status Truncated(const TensorType& type, int64_t present) {
  return InvalidArgument(
      "INVALID_FILE", absl::StrCat("it is truncated: ", TypeText(type), " needs ", ByteSize(type),
                                   " bytes after the header, and there are ", present));
}

absl::StatusOr<NpyHeader> ReadCheckedHeader(InputFile& file) {
  ASSIGN_OR_RETURN(NpyHeader header, ReadNpyHeader(file));
  if (file.remaining() && *file.remaining() < ByteSize(header.type)) {
    return Truncated(header.type, *file.remaining());
  }
  return header;
}

// A pipe's header cannot be checked against a length, so memory is taken only as bytes arrive.
absl::StatusOr<Tensor> ReadFromPipe(InputFile& file, const TensorType& type) {
  constexpr int64_t kFirstBlockBytes = 1 << 20;
  constexpr int64_t kLargestBlockBytes = 64 << 20;
  std::vector<Tensor> blocks;
  for (int64_t present = 0; present < ByteSize(type);) {
    const int64_t size = std::min(std::clamp(present, kFirstBlockBytes, kLargestBlockBytes),
                                  ByteSize(type) - present);
    ASSIGN_OR_RETURN(blocks.emplace_back(), Tensor::Allocate({DType::kUInt8, {size}}));
    ASSIGN_OR_RETURN(const int64_t count, file.Read(blocks.back().mutable_bytes()));
    present += count;
    if (count < size) return Truncated(type, present);
  }
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type));
  auto next = tensor.mutable_bytes().begin();
  for (Tensor& block : blocks) {
    next = std::copy(block.bytes().begin(), block.bytes().end(), next);
    block = Tensor();
  }
  return tensor;
}

absl::StatusOr<Tensor> ReadElements(InputFile& file, const TensorType& type) {
  if (!file.remaining()) return ReadFromPipe(file, type);
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type));
  ASSIGN_OR_RETURN(const int64_t count, file.Read(tensor.mutable_bytes()));
  if (count < ByteSize(type)) return Truncated(type, count);
  return tensor;
}

// Calls `action` with an unsigned integer as wide as the dtype.
template <typename Action>
void WithWord(DType dtype, const Action& action) {
  switch (DTypeSize(dtype)) {
    case 1:
      return action(uint8_t{});
    case 2:
      return action(uint16_t{});
    case 4:
      return action(uint32_t{});
    default:
      return action(uint64_t{});
  }
}

template <typename Word>
void SwapBytes(std::span<std::byte> bytes) {
  for (Word& word : std::span(reinterpret_cast<Word*>(bytes.data()), bytes.size() / sizeof(Word))) {
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof(Word)));
  }
}

// The first axis is contiguous in `from` and the last in `to`, so those two are walked in tiles
// that fit the cache. `shape` has at least two axes.
template <typename Word>
void ToRowMajor(const Shape& shape, const Word* from, Word* to) {
  constexpr int64_t kTile = 32;
  const int64_t rows = shape.front();
  const int64_t columns = shape.back();
  const int64_t planes = ElementCount(shape) / rows / columns;
  for (int64_t plane = 0; plane < planes; ++plane) {
    // The same place among the middle axes, counted in the other order.
    int64_t source_plane = 0;
    int64_t rest = plane;
    for (size_t axis = shape.size() - 2; axis > 0; --axis) {
      source_plane = source_plane * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    for (int64_t top = 0; top < rows; top += kTile) {
      for (int64_t left = 0; left < columns; left += kTile) {
        for (int64_t row = top; row < std::min(top + kTile, rows); ++row) {
          for (int64_t column = left; column < std::min(left + kTile, columns); ++column) {
            to[(row * planes + plane) * columns + column] =
                from[(column * planes + source_plane) * rows + row];
          }
        }
      }
    }
  }
}

absl::StatusOr<Tensor> Read(InputFile& file) {
  ASSIGN_OR_RETURN(const NpyHeader header, ReadCheckedHeader(file));
  ASSIGN_OR_RETURN(Tensor stored, ReadElements(file, header.type));
  if (header.big_endian) {
    WithWord(stored.dtype(), [&]<typename Word>(Word) { SwapBytes<Word>(stored.mutable_bytes()); });
  }
  if (!header.fortran_order || stored.shape().size() < 2 || stored.bytes().empty()) return stored;
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(header.type));
  WithWord(stored.dtype(), [&]<typename Word>(Word) {
    ToRowMajor(stored.shape(), reinterpret_cast<const Word*>(stored.bytes().data()),
               reinterpret_cast<Word*>(tensor.mutable_bytes().data()));
  });
  return tensor;
}

absl::StatusOr<TensorType> ReadType(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  ASSIGN_OR_RETURN(const NpyHeader header, ReadCheckedHeader(file));
  return header.type;
}

absl::Status Write(const std::filesystem::path& path, const Tensor& tensor,
                   const FileOptions& options) {
  ASSIGN_OR_RETURN(const std::string header, FormatNpyHeader(tensor.type()));
  const std::span<const std::byte> bytes = tensor.bytes();
  return ReplaceFile(path, {header, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}},
                     options);
}

// The C library's decoder would depend on the locale.
std::optional<std::u32string> DecodeUtf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  std::u32string decoded;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    const size_t ones = std::countl_one(first);
    const size_t length = std::max<size_t>(ones, 1);
    if (ones == 1 || ones > 4 || length > text.size()) return std::nullopt;
    char32_t code = first & (0x7F >> ones);
    for (const char next : text.substr(1, length - 1)) {
      if ((next & 0xC0) != 0x80) return std::nullopt;
      code = (code << 6) | (next & 0x3F);
    }
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (code < kLeastOfLength[length] || code > 0x10FFFF || surrogate) return std::nullopt;
    decoded += code;
    text.remove_prefix(length);
  }
  return decoded;
}

// `kind` is "<U" or "|S".
template <typename String>
absl::Status WritePadded(const std::filesystem::path& path, const Shape& shape,
                         std::string_view kind, std::span<const String> strings,
                         const FileOptions& options) {
  size_t width = 1;
  for (const String& string : strings) width = std::max(width, string.size());
  String padded(width * strings.size(), 0);
  for (size_t i = 0; i < strings.size(); ++i) std::ranges::copy(strings[i], &padded[i * width]);
  const std::string_view bytes(reinterpret_cast<const char*>(padded.data()),
                               padded.size() * sizeof(typename String::value_type));
  return ReplaceFile(path, {FormatNpyHeader(absl::StrCat(kind, width), shape), bytes}, options);
}

absl::Status WriteStrings(const std::filesystem::path& path, const Shape& shape,
                          std::span<const std::string> strings, const FileOptions& options) {
  std::vector<std::u32string> decoded;
  decoded.reserve(strings.size());
  for (const std::string& string : strings) {
    std::optional<std::u32string> characters = DecodeUtf8(string);
    if (!characters) return WritePadded(path, shape, "|S", strings, options);
    decoded.push_back(*std::move(characters));
  }
  return WritePadded<std::u32string>(path, shape, "<U", decoded, options);
}

absl::Status NameFile(const absl::Status& status, const std::filesystem::path& path) {
  return WithContext(status, path.string(), {{"file", path.string()}});
}

}  // namespace

absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path) {
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  absl::StatusOr<Tensor> tensor = file.ok() ? Read(*file) : file.status();
  if (!tensor.ok()) return NameFile(tensor.status(), path);
  return tensor;
}

absl::StatusOr<Tensor> ReadNpyFrom(InputFile& file) { return Read(file); }

absl::StatusOr<TensorType> ReadNpyType(const std::filesystem::path& path) {
  absl::StatusOr<TensorType> type = ReadType(path);
  if (!type.ok()) return NameFile(type.status(), path);
  return type;
}

absl::Status WriteNpy(const std::filesystem::path& path, const Tensor& tensor,
                      const FileOptions& options) {
  return NameFile(Write(path, tensor, options), path);
}

absl::Status WriteNpy(const std::filesystem::path& path, const Shape& shape,
                      std::span<const std::string> strings, const FileOptions& options) {
  return NameFile(WriteStrings(path, shape, strings, options), path);
}

}  // namespace gpuyard
