#include "server/leases/cards.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/device_hint.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/pool/gpu_list.h"

namespace gpuyard::server {
namespace {

bool Fits(const Card& card, const DeviceHint& hint) {
  if (!hint.IsLocal() || (!hint.type.empty() && hint.type != "GPU")) return false;
  if (hint.index.has_value() && std::ranges::count(card.devices, *hint.index) == 0) return false;
  // A part's UUID is its card's, then "#" and a number.
  return card.uuid.starts_with(hint.uuid_prefix.substr(0, hint.uuid_prefix.find('#')));
}

// Empty if it would do.
std::string WhyNot(const Card& card, const GpuWish& wish) {
  if (!card.fault.empty()) return absl::StrCat("cannot work: ", card.fault);
  if (card.jobs_only) return "is kept for graph jobs";
  if (card.one_process_only && !wish.exclusive()) {
    return "cannot be shared, as its compute mode is EXCLUSIVE_PROCESS; ask for all of it";
  }
  if (!absl::StrContainsIgnoreCase(card.model, wish.model)) {
    return absl::StrCat("is ", Quote(card.model), ", not ", Quote(wish.model));
  }
  const int64_t needed = std::max(wish.min_memory_bytes, wish.memory_bytes);
  if (card.memory_bytes >= needed) return "";
  return absl::StrCat("has ", BytesText(card.memory_bytes), ", not ", BytesText(needed));
}

absl::Status Impossible(std::string_view message) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "LEASE_IMPOSSIBLE", message);
}

absl::StatusOr<std::vector<int>> CardsAskedFor(std::span<const Card> cards, const GpuWish& wish) {
  std::vector<int> asked;
  asked.reserve(cards.size());
  for (const std::string& hint : wish.devices) {
    ASSIGN_OR_RETURN(const int card, CardNamed(cards, hint));
    if (std::ranges::count(asked, card) > 0) {
      return InvalidArgument("INVALID_DEVICE",
                             absl::StrCat(Quote(hint), " names ", cards[card].uuid, " again"),
                             {{"device", hint}});
    }
    asked.push_back(card);
  }
  if (!asked.empty()) return asked;
  for (int card = std::ssize(cards) - 1; card >= 0; --card) asked.push_back(card);
  return asked;
}

}  // namespace

absl::StatusOr<std::vector<Card>> ListCards(const Inventory& inventory,
                                            std::span<const std::string> jobs_only) {
  std::vector<Card> cards;
  for (const DeviceInfo& device : inventory.devices) {
    if (!device.is_gpu) continue;
    const std::string& uuid = device.card.has_value() ? device.card->uuid : device.uuid;
    if (device.part == 0) {
      cards.push_back({.name = device.name,
                       .uuid = uuid,
                       .model = device.card.has_value() ? device.card->model : device.model,
                       .fault = device.leases_only() ? "" : device.fault,
                       .emulated = device.emulated,
                       .one_process_only = device.card && device.card->one_process_only});
    }
    cards.back().devices.push_back(device.index);
    cards.back().memory_bytes =
        device.card.has_value() ? device.card->memory_bytes : device.memory_bytes;
  }
  const size_t gpu_count = cards.empty() ? 0 : cards.back().devices.back() + 1;
  const absl::StatusOr<std::vector<std::string>> hints =
      ParseGpuList(absl::StrJoin(jobs_only, ","), gpu_count);
  if (!hints.ok()) return WithContext(hints.status(), "--jobs-only-gpus");
  // A driver that has failed must not also keep the server from starting.
  if (cards.empty()) return cards;
  for (const std::string& hint : *hints) {
    const absl::StatusOr<int> card = CardNamed(cards, hint);
    if (!card.ok()) return WithContext(card.status(), "--jobs-only-gpus");
    cards[*card].jobs_only = true;
  }
  return cards;
}

absl::StatusOr<int> CardNamed(std::span<const Card> cards, std::string_view hint) {
  const ErrorFieldMap fields = {{"device", Abbreviate(hint, 200)}};
  absl::StatusOr<DeviceHint> parsed = ParseDeviceHint(hint);
  if (int32_t number = 0; absl::SimpleAtoi(hint, &number)) parsed = DeviceHint{.index = number};
  RETURN_IF_ERROR(parsed.status());
  std::vector<int> matches;
  for (int card = 0; card < std::ssize(cards); ++card) {
    if (Fits(cards[card], *parsed)) matches.push_back(card);
  }
  if (matches.size() == 1 && parsed->NamesDevice()) return matches[0];
  if (!matches.empty()) {
    return InvalidArgument(
        "INVALID_DEVICE",
        absl::StrCat(Quote(hint), " does not name one GPU; give its number or more of its UUID"),
        fields);
  }
  const std::string names =
      absl::StrJoin(cards, ", ", [](std::string* out, const Card& card) { *out += card.name; });
  return MakeError(absl::StatusCode::kFailedPrecondition, "DEVICE_NOT_FOUND",
                   absl::StrCat(Quote(hint), " is not a GPU of this server, which has ",
                                cards.empty() ? "none" : names),
                   fields);
}

absl::StatusOr<Demand> ResolveWish(std::span<const Card> cards, const GpuWish& wish,
                                   std::string_view no_gpu_cause) {
  if (wish.count < 0 || wish.min_memory_bytes < 0 || wish.memory_bytes < 0) {
    return InvalidArgument("INVALID_REQUEST", "a lease's count and sizes must not be negative");
  }
  if (cards.empty()) return Impossible(absl::StrCat("this server has no GPU: ", no_gpu_cause));
  ASSIGN_OR_RETURN(const std::vector<int> asked, CardsAskedFor(cards, wish));
  Demand demand{.count = wish.count > 0 ? wish.count : std::max<int>(1, std::ssize(wish.devices)),
                .share_bytes = wish.memory_bytes};
  std::string causes;
  for (const int card : asked) {
    const std::string why_not = WhyNot(cards[card], wish);
    if (why_not.empty()) {
      demand.cards.push_back(card);
    } else {
      absl::StrAppend(&causes, "; ", cards[card].name, " ", why_not);
    }
  }
  if (std::ssize(demand.cards) >= demand.count) return demand;
  return Impossible(
      absl::StrCat("the lease asks for ", demand.count, demand.count == 1 ? " GPU" : " GPUs",
                   ", but ", demand.cards.size(), " of the ", asked.size(),
                   wish.devices.empty() ? " on this server" : " that it names", " would do",
                   cards[0].devices.size() > 1 ? " (a split GPU is leased whole)" : "",
                   Abbreviate(causes, 700)));
}

}  // namespace gpuyard::server
