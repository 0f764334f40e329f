#include "client/cpp/tensor_names.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "client/cpp/messages.h"
#include "client/cpp/residents.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr Seconds kRivalPatience(2);
constexpr Seconds kRivalPollTime(0.05);
constexpr Seconds kWithdrawTimeout(10);

absl::StatusOr<ResidentTensor> GetNamed(Connection& node, const Call& call,
                                        const std::string& name) {
  v1::GetTensorRequest request;
  request.set_name(name);
  v1::GetTensorResponse response;
  RETURN_IF_ERROR(node.Send(call, request, &response));
  return MakeResident(node, response.tensor(), Ownership::kBorrowed);
}

absl::Status NameTaken(const ResidentTensor& holder) {
  return MakeError(absl::StatusCode::kAlreadyExists, "TENSOR_NAME_TAKEN",
                   absl::StrCat("you already have a tensor named ", Quote(holder.name()), ", on ",
                                holder.device(), "; free it first, or choose another name"),
                   {{"tensor", holder.name()}});
}

}  // namespace

absl::StatusOr<std::vector<ResidentTensor>> TensorNames::LookUp(const std::string& name) {
  RETURN_IF_ERROR(RequireUtf8(name, "a tensor's name"));
  std::vector<ResidentTensor> found;
  bool answered = false;
  absl::Status silence;
  for (auto& answer : nodes_.AskAll<ResidentTensor>(
           call_, [&](Connection& node, const Call& call) { return GetNamed(node, call, name); })) {
    if (absl::IsUnavailable(answer.status())) {
      silence = answer.status();
      continue;
    }
    answered = true;
    if (absl::IsNotFound(answer.status())) continue;
    RETURN_IF_ERROR(answer.status());
    found.push_back(*std::move(answer));
  }
  if (!answered) return silence;
  return found;
}

absl::StatusOr<ResidentTensor> TensorNames::Find(const std::string& name) {
  RETURN_IF_ERROR(RequireUtf8(name, "a tensor's name"));
  if (!nodes_.is_cluster()) return GetNamed(nodes_.at(0), call_, name);
  ASSIGN_OR_RETURN(const std::vector<ResidentTensor> found, LookUp(name));
  if (found.empty()) {
    return MakeError(absl::StatusCode::kNotFound, "TENSOR_NOT_FOUND",
                     absl::StrCat("no node that answers has a tensor of yours named ", Quote(name)),
                     {{"tensor", name}});
  }
  for (const ResidentTensor& other : found) {
    if (other.id() == found[0].id()) continue;
    return MakeError(
        absl::StatusCode::kFailedPrecondition, "TENSOR_NAME_AMBIGUOUS",
        absl::StrCat("two nodes have a tensor named ", Quote(name), ": ", found[0].id(), " and ",
                     other.id(), "; free one of them with `gpuyard tensors free ID`"),
        {{"tensor", name}, {"ids", absl::StrCat(found[0].id(), ",", other.id())}});
  }
  return found[0];
}

// An id starts with its node's, so two callers who made one name at once agree on who yields. The
// other yields too if its rival stays, since that rival may have been told of success.
absl::Status TensorNames::Defend(const ResidentTensor& own) {
  for (const Clock::time_point give_up_at = After(kRivalPatience);;) {
    ASSIGN_OR_RETURN(std::vector<ResidentTensor> rivals, LookUp(own.name()));
    std::erase_if(rivals, [&](const ResidentTensor& it) { return it.id() == own.id(); });
    if (rivals.empty()) return absl::OkStatus();
    const ResidentTensor& first = *std::ranges::min_element(rivals, {}, &ResidentTensor::id);
    if (first.id() < own.id() || Clock::now() >= give_up_at) return NameTaken(first);
    RETURN_IF_ERROR(call_.Sleep(kRivalPollTime, "another node to give up the tensor's name"));
  }
}

absl::StatusOr<Result> TensorNames::Claim(const std::vector<Keep>& keep,
                                          absl::FunctionRef<absl::StatusOr<Result>()> job) {
  if (!nodes_.is_cluster()) return job();
  for (const Keep& entry : keep) {
    if (entry.name.empty()) continue;
    ASSIGN_OR_RETURN(const std::vector<ResidentTensor> holders, LookUp(entry.name));
    if (!holders.empty()) return NameTaken(holders[0]);
  }
  ASSIGN_OR_RETURN(Result result, job());
  absl::Status status;
  for (const auto& [output, tensor] : result.kept) {
    if (status.ok() && !tensor.name().empty()) status = Defend(tensor);
  }
  if (status.ok()) return result;
  // The caller's own time may have run out. If this fails, a lookup reports both tensors.
  const Call withdrawal(std::clamp(call_.remaining(), kPartingTime, kWithdrawTimeout), {});
  for (const auto& [output, tensor] : result.kept) {
    FreeResident(tensor, withdrawal).IgnoreError();
  }
  return status;
}

}  // namespace gpuyard::internal
