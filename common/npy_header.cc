#include "common/npy_header.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <optional>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// Real headers have about a hundred bytes, unless they describe a structured dtype.
constexpr size_t kMaxHeaderBytes = 1 << 20;
constexpr size_t kDataAlignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 12> kTypeCodes = {{{"f4", DType::kFloat32},
                                                  {"f8", DType::kFloat64},
                                                  {"f2", DType::kFloat16},
                                                  {"i4", DType::kInt32},
                                                  {"i8", DType::kInt64},
                                                  {"u1", DType::kUInt8},
                                                  {"i1", DType::kInt8},
                                                  {"b1", DType::kBool},
                                                  {"i2", DType::kInt16},
                                                  {"u2", DType::kUInt16},
                                                  {"u4", DType::kUInt32},
                                                  {"u8", DType::kUInt64}}};

absl::Status Refuse(std::string_view cause) { return InvalidArgument("INVALID_FILE", cause); }

absl::Status CutShort() { return Refuse("it is truncated inside its .npy header"); }

// NumPy's name for a type code that we cannot read, such as "complex64" for "c8".
std::string DescribeCode(std::string_view code) {
  int size = 0;
  if (code.empty()) return "unknown";
  if (code[0] == 'U' || code[0] == 'S') return "text";
  if (code[0] == 'M' || code[0] == 'm') return "times";
  if (!absl::SimpleAtoi(code.substr(1), &size) || size < 1 || size > 64) return "unknown";
  if (code[0] == 'f') return absl::StrCat("float", 8 * size);
  if (code[0] == 'i') return absl::StrCat("int", 8 * size);
  if (code[0] == 'u') return absl::StrCat("uint", 8 * size);
  if (code[0] == 'c') return absl::StrCat("complex", 8 * size);
  return code[0] == 'V' ? "raw bytes" : "unknown";
}

absl::Status ParseDescr(std::string_view descr, NpyHeader* header) {
  std::string_view code = descr;
  header->big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (known != kTypeCodes.end()) {
    header->type.dtype = known->dtype;
    return absl::OkStatus();
  }
  if (code.starts_with('O')) {
    return Refuse("it holds pickled Python objects, which are never loaded; save a numeric array");
  }
  const std::string supported = absl::StrJoin(
      kTypeCodes, ", ",
      [](std::string* text, TypeCode entry) { absl::StrAppend(text, DTypeName(entry.dtype)); });
  return Refuse(absl::StrCat("its dtype ", Quote(descr), " (", DescribeCode(code),
                             ") is not supported; use astype() to make it one of ", supported));
}

// Reads the few Python literals that a header may hold.
class DictionaryParser {
 public:
  explicit DictionaryParser(std::string_view text) : whole_(text), rest_(text) {}

  absl::StatusOr<NpyHeader> Parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    if (!Take("{")) return Malformed();
    while (!Take("}")) {
      const std::optional<std::string_view> key = TakeString();
      if (!Take(":")) return Malformed();
      if (key == "descr" && Take("[")) {
        return Refuse("it holds a structured array; save each field as an array of its own");
      }
      const bool parsed =
          (key == "descr" && Fill(descr, &DictionaryParser::TakeString)) ||
          (key == "fortran_order" && Fill(fortran_order, &DictionaryParser::TakeBool)) ||
          (key == "shape" && Fill(shape, &DictionaryParser::TakeShape));
      if (!parsed || !(Take(",") || rest_.starts_with('}'))) return Malformed();
    }
    if (!descr || !fortran_order || !shape || !absl::StripAsciiWhitespace(rest_).empty()) {
      return Malformed();
    }
    NpyHeader header{.type = {.shape = *std::move(shape)}, .fortran_order = *fortran_order};
    RETURN_IF_ERROR(ParseDescr(*descr, &header));
    RETURN_IF_ERROR(ValidateType(header.type));
    return header;
  }

 private:
  absl::Status Malformed() const {
    return Refuse(
        absl::StrCat("its .npy header is malformed: ", Quote(absl::StripAsciiWhitespace(whole_))));
  }

  // False if the value is malformed, or its key came before.
  template <typename T>
  bool Fill(std::optional<T>& field, std::optional<T> (DictionaryParser::*take)()) {
    if (field) return false;
    field = (this->*take)();
    return field.has_value();
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<std::string_view> TakeString() {
    Take("u");  // Python 2 marks Unicode strings.
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return std::nullopt;
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::optional<bool> TakeBool() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return std::nullopt;
  }

  std::optional<Shape> TakeShape() {
    if (!Take("(")) return std::nullopt;
    Shape shape;
    while (!Take(")")) {
      const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      if (!absl::SimpleAtoi(digits, &shape.emplace_back())) return std::nullopt;
      rest_.remove_prefix(digits.size());
      Take("L");  // Python 2 marks long integers.
      if (!Take(",") && !rest_.starts_with(')')) return std::nullopt;
    }
    return shape;
  }

  std::string_view whole_;
  std::string_view rest_;
};

// Shorter than `size` if the file ends first.
absl::StatusOr<std::string> ReadText(InputFile& file, size_t size) {
  std::string text(size, '\0');
  ASSIGN_OR_RETURN(const size_t count, file.Read(std::as_writable_bytes(std::span(text))));
  text.resize(count);
  return text;
}

absl::Status CheckMagic(std::string_view start) {
  if (start.empty()) return Refuse("it is empty, but even an empty array's .npy file has a header");
  if (start.starts_with(kMagic))
    return start.size() < kMagic.size() + 2 ? CutShort() : absl::OkStatus();
  if (kMagic.starts_with(start)) return CutShort();
  if (start.starts_with("PK")) {
    return Refuse("it is a zip archive; if numpy.savez made it, end its name with .npz");
  }
  if (start.starts_with('\x80')) {
    return Refuse("it is a Python pickle, which is never loaded; save the array with numpy.save");
  }
  if (start.starts_with("\x1F\x8B")) return Refuse("it is compressed with gzip; unpack it first");
  return Refuse("it is not a .npy file; save the array with numpy.save");
}

}  // namespace

absl::StatusOr<NpyHeader> ReadNpyHeader(InputFile& file) {
  ASSIGN_OR_RETURN(const std::string start, ReadText(file, kMagic.size() + 2));
  RETURN_IF_ERROR(CheckMagic(start));
  const int major = static_cast<unsigned char>(start[kMagic.size()]);
  const int minor = static_cast<unsigned char>(start[kMagic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    return Refuse(absl::StrCat("its .npy version is ", major, ".", minor,
                               ", and only 1.0, 2.0 and 3.0 are known"));
  }
  const size_t length_bytes = major == 1 ? 2 : 4;
  ASSIGN_OR_RETURN(const std::string length_field, ReadText(file, length_bytes));
  if (length_field.size() < length_bytes) return CutShort();
  size_t length = 0;
  for (size_t i = 0; i < length_bytes; ++i) {
    length |= size_t{static_cast<unsigned char>(length_field[i])} << (8 * i);
  }
  if (length > kMaxHeaderBytes) {
    return Refuse(absl::StrCat("its .npy header claims ", BytesText(length), ", and the limit is ",
                               BytesText(kMaxHeaderBytes)));
  }
  ASSIGN_OR_RETURN(const std::string dictionary, ReadText(file, length));
  if (dictionary.size() < length) return CutShort();
  // A newline that became CRLF shifts every element after it.
  if (dictionary.ends_with('\r')) {
    return Refuse("it was damaged by a copy in text mode; copy it again as binary");
  }
  return DictionaryParser(dictionary).Parse();
}

absl::StatusOr<std::string> FormatNpyHeader(const TensorType& type) {
  const auto* known = std::ranges::find(kTypeCodes, type.dtype, &TypeCode::dtype);
  if (known == kTypeCodes.end()) {
    return InvalidArgument("DTYPE_MISMATCH", absl::StrCat(".npy has no ", DTypeName(type.dtype)));
  }
  return FormatNpyHeader(absl::StrCat(DTypeSize(type.dtype) == 1 ? "|" : "<", known->code),
                         type.shape);
}

std::string FormatNpyHeader(std::string_view descr, const Shape& shape) {
  std::string dictionary =
      absl::StrCat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  const size_t unpadded = kMagic.size() + 4 + dictionary.size() + 1;
  dictionary.append((kDataAlignment - unpadded % kDataAlignment) % kDataAlignment, ' ');
  dictionary += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dictionary.size() & 0xFF),
                                          static_cast<char>(dictionary.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, dictionary);
}

}  // namespace gpuyard
