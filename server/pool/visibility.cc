#include "server/pool/visibility.h"

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <charconv>

#include "common/text.h"

namespace gpuyard::server {
namespace {

absl::StatusOr<size_t> FindByUuid(std::string_view prefix, std::span<const std::string> uuids) {
  std::vector<std::string_view> matches;
  size_t found = 0;
  for (size_t i = 0; i < uuids.size(); ++i) {
    if (!absl::StartsWithIgnoreCase(uuids[i], prefix)) continue;
    matches.push_back(uuids[i]);
    found = i;
  }
  if (matches.size() == 1) return found;
  return absl::NotFoundError(matches.empty()
                                 ? "is no GPU's UUID"
                                 : absl::StrCat("fits ", absl::StrJoin(matches, " and ")));
}

// Like the driver, this ignores whatever follows the digits.
absl::StatusOr<size_t> FindByIndex(std::string_view entry, size_t count) {
  absl::ConsumePrefix(&entry, "+");
  size_t index = 0;
  const std::errc error = std::from_chars(entry.data(), entry.data() + entry.size(), index).ec;
  if (error == std::errc::invalid_argument) {
    return absl::NotFoundError("is neither a GPU's number nor a UUID");
  }
  if (error != std::errc() || index >= count) return absl::NotFoundError("is out of range");
  return index;
}

}  // namespace

Selection SelectGpus(std::string_view list, std::span<const std::string> uuids, size_t numbered) {
  Selection selection;
  if (list.empty()) return selection;
  bool seen_uuid = false;
  for (std::string_view entry : absl::StrSplit(list, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    absl::StatusOr<size_t> index = absl::NotFoundError("is not a UUID, like the one before it");
    if (entry.starts_with("GPU-") || entry.starts_with("MIG-")) {
      seen_uuid = true;
      index = FindByUuid(entry, uuids);
    } else if (!seen_uuid) {
      index = FindByIndex(entry, std::min(numbered, uuids.size()));
    }
    if (!index.ok()) {
      selection.problem = absl::StrCat("entry ", Quote(entry), " ", index.status().message(),
                                       ", which ends the list");
      break;
    }
    if (std::ranges::count(selection.chosen, *index) > 0) {
      return {.problem =
                  absl::StrCat("entry ", Quote(entry), " repeats a GPU, which empties the list")};
    }
    selection.chosen.push_back(*index);
  }
  return selection;
}

}  // namespace gpuyard::server
