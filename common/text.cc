#include "common/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace gpuyard {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]);
      const size_t best = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j - 1] + 1});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string Quote(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(Abbreviate(text, 200)), "\"");
}

std::string Abbreviate(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  size_t end = max_bytes - std::min<size_t>(max_bytes, 3);
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return absl::StrCat(text.substr(0, end), "...");
}

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array<std::string_view, 6> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return absl::StrFormat("%.1f %s", value, kUnits[unit]);
}

std::string SecondsText(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  return absl::StrFormat("%.*f ms", seconds >= 0.01 ? 1 : 2, seconds * 1e3);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  absl::Status invalid = absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a size; write it like 512MiB or 4GiB"));
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double value = 0;
  if (!absl::SimpleAtod(text.substr(0, digits), &value)) return invalid;
  const std::string unit = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text.substr(digits)));
  if (!unit.empty() && unit != "B") {
    const size_t prefix = std::string_view("KMGT").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (prefix == std::string_view::npos) return invalid;
    if (!suffix.empty() && suffix != "B" && suffix != "IB" && suffix != "I") return invalid;
    value *= std::pow(suffix == "B" ? 1000 : 1024, prefix + 1);
  }
  // Far more often than so few bytes, it means gigabytes, or megabytes as in Slurm.
  if (unit.empty() && value > 0 && value < 1 << 20) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " needs a unit, as in ", text, value < 1024 ? "GiB" : "MiB"));
  }
  if (value >= 0x1p62) return invalid;
  return static_cast<int64_t>(value);
}

std::string_view Nearest(std::string_view word, std::span<const std::string_view> candidates) {
  constexpr size_t kCompared = 64;  // Bounds the work for very long names.
  std::string_view nearest;
  size_t least = std::numeric_limits<size_t>::max();
  for (const std::string_view candidate : candidates) {
    const size_t distance = EditDistance(word.substr(0, kCompared), candidate.substr(0, kCompared));
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace gpuyard
