#include "client/cpp/terminal_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <utf8_validity.h>

#include <algorithm>
#include <bit>
#include <ostream>

namespace gpuyard::internal {
namespace {

// The bytes in the first character, or 0 if it must be escaped.
size_t PrintableLength(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return absl::ascii_isprint(first) ? 1 : 0;
  const std::string_view character = text.substr(0, std::countl_one(first));
  if (!utf8_range::IsStructurallyValid(character)) return 0;
  // U+0080 to U+009F are controls too: U+009B starts an escape sequence.
  if (first == 0xC2 && static_cast<unsigned char>(character[1]) < 0xA0) return 0;
  return character.size();
}

size_t CountCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) {
      absl::StrAppend(&printable, "\\x",
                      absl::Hex(static_cast<unsigned char>(text[0]), absl::kZeroPad2));
    }
    printable += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return printable;
}

bool IsPrintable(std::string_view text) { return Printable(text).size() == text.size(); }

std::string SpanText(std::chrono::duration<double> span) {
  const double seconds = std::max(span.count(), 0.0);
  if (seconds < 120) return absl::StrFormat("%.0f s", seconds);
  if (seconds < 2 * 3600) return absl::StrFormat("%.0f min", seconds / 60);
  if (seconds < 48 * 3600) return absl::StrFormat("%.0f h", seconds / 3600);
  return absl::StrFormat("%.0f days", seconds / (24 * 3600));
}

void Table::AddRow(const std::vector<std::string>& cells) {
  std::vector<std::string>& row = rows_.emplace_back();
  for (const std::string& cell : cells) row.push_back(Printable(cell));
}

std::ostream& operator<<(std::ostream& out, const Table& table) {
  // One very long name should not push every row off the screen.
  constexpr size_t kMaxPaddedWidth = 48;
  const std::vector<std::string>& headings = table.rows_[0];
  std::vector<size_t> widths(headings.size());
  for (size_t row = 1; row < table.rows_.size(); ++row) {
    for (size_t column = 0; column < widths.size(); ++column) {
      const size_t width = std::min(CountCharacters(table.rows_[row][column]), kMaxPaddedWidth);
      if (width > 0) widths[column] = std::max({widths[column], width, headings[column].size()});
    }
  }
  for (const std::vector<std::string>& row : table.rows_) {
    std::string line;
    for (size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;
      line += row[column];
      line.append(widths[column] - std::min(widths[column], CountCharacters(row[column])) + 2, ' ');
    }
    if (!line.empty()) out << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
  return out;
}

}  // namespace gpuyard::internal
