#include "server/store/disk_budget.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/store/bundle.h"

namespace gpuyard::server {
namespace {

constexpr double kTightShare = 0.8;
constexpr std::chrono::hours kRefusalWindow{24};
constexpr int64_t kMostOwnersNamed = 5;

}  // namespace

void DiskBudget::Add(const std::string& owner, int64_t bytes) {
  used_ += bytes;
  int64_t& owners = used_by_owner_[owner];
  owners += bytes;
  if (owners == 0) used_by_owner_.erase(owner);
}

absl::Status DiskBudget::CheckRoom(int64_t bytes) {
  if (bytes <= cap_ - used_) return absl::OkStatus();
  // Nobody else is to blame for something that could never fit.
  if (bytes <= cap_) {
    refused_bytes_ = bytes;
    refusal_time_ = Clock::now();
  }
  return MakeError(
      absl::StatusCode::kResourceExhausted, "DISK_FULL",
      absl::StrCat(
          "it needs ", BytesText(bytes), " of the server's disk, but ", Describe(), ". ",
          bytes <= cap_ ? terms_.remedy : absl::StrCat("An admin can raise ", terms_.flag, ".")),
      {{"limit", terms_.limit}});
}

bool DiskBudget::has_room() const {
  return used_ < cap_ && BundleWriter::RoomIn(state_folder_) > 0;
}

bool DiskBudget::is_tight() const {
  if (used_ == 0) return false;
  const int64_t most = std::min(cap_, used_ + BundleWriter::RoomIn(state_folder_));
  return static_cast<double>(used_) >= kTightShare * static_cast<double>(most) ||
         (refused_bytes_ > cap_ - used_ && Clock::now() < refusal_time_ + kRefusalWindow);
}

std::string DiskBudget::Describe() const {
  std::string text = absl::StrCat(terms_.contents, " take ", BytesText(used_), " of the ",
                                  BytesText(cap_), " allowed (", terms_.flag, ")");
  if (const int64_t room = BundleWriter::RoomIn(state_folder_); room < cap_ - used_) {
    absl::StrAppend(&text, ", on a disk with ", BytesText(std::max<int64_t>(room, 0)), " free");
  }
  std::vector<std::pair<int64_t, std::string_view>> owners;
  owners.reserve(used_by_owner_.size());
  for (const auto& [owner, bytes] : used_by_owner_) owners.emplace_back(bytes, owner);
  std::ranges::sort(owners, std::greater());
  std::string_view separator = ": ";
  for (const auto& [bytes, owner] : owners | std::views::take(kMostOwnersNamed)) {
    absl::StrAppend(&text, std::exchange(separator, ", "), owner.empty() ? "models" : owner,
                    owner.empty() ? " take " : " has ", BytesText(bytes));
  }
  if (std::ssize(owners) > kMostOwnersNamed) text += ", and others have the rest";
  return text;
}

}  // namespace gpuyard::server
