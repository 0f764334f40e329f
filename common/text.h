// Small helpers for messages that people read.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gpuyard {

// A user's text in double quotes, shortened if long, with control characters escaped.
std::string Quote(std::string_view text);

// At most `max_bytes`, ending in "..." if cut, and never cut inside a UTF-8 character.
std::string Abbreviate(std::string_view text, size_t max_bytes);

// Such as "1.5 GiB", and "12.3 ms".
std::string BytesText(int64_t bytes);
std::string SecondsText(double seconds);

// Reads "4096B", "512M", "1.5GiB" or "2 GB". K, M, G and T, alone or with "iB", are powers of
// 1024; with "B" they are powers of 1000. Only a count of 1 MiB or more needs no unit.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// The candidate with the fewest edits from `word`, ignoring case. Empty if there are none.
std::string_view Nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace gpuyard
