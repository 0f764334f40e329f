#include "client/cli/holdings.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "client/cpp/lease_messages.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::cli {
namespace {

constexpr Seconds kHoldingsPatience(5);

Holdings DescribeHoldings(const v1::GetHoldingsResponse& all) {
  std::vector<std::string> parts;
  const auto add = [&](int64_t count, std::string_view what, const std::string& detail = "") {
    if (count == 0) return;
    parts.push_back(absl::StrCat(count, " ", what, count == 1 ? "" : "s",
                                 detail.empty() ? "" : " (" + detail + ")"));
  };
  std::vector<std::string> held;
  std::vector<std::string> waiting;
  std::vector<std::string> booked;
  for (const v1::Lease& lease : all.leases()) {
    (lease.state() == "booked"    ? booked
     : lease.state() == "waiting" ? waiting
                                  : held)
        .push_back(lease.id());
  }
  add(std::ssize(held), "lease", absl::StrJoin(held, ", "));
  add(std::ssize(waiting), "waiting lease", absl::StrJoin(waiting, ", "));
  add(std::ssize(booked), "booking", absl::StrJoin(booked, ", "));
  add(all.commands(), "queued command");
  add(all.jobs(), "job");
  add(all.tensors(), "tensor", BytesText(all.tensor_bytes()));
  add(all.published_models(), "published model");
  return {absl::StrJoin(parts, ", "), !all.leases().empty(), MessageJson(all)};
}

}  // namespace

absl::StatusOr<Holdings> AskForHoldings(const CommonFlags& common, const std::string& user) {
  const internal::Call whole(common.timeout.value_or(kHoldingsPatience), StopOnInterrupt());
  ASSIGN_OR_RETURN(const Session session, Session::Open(common, whole));
  v1::GetHoldingsRequest request;
  request.set_user(user);
  v1::GetHoldingsResponse all;
  const auto ask = [&](internal::Connection& node, const internal::Call& call) -> absl::Status {
    v1::GetHoldingsResponse one;
    RETURN_IF_ERROR(node.Send(call, request, &one));
    for (const v1::Lease& lease : one.leases())
      *all.add_leases() = internal::WithFullNames(lease, node);
    all.set_commands(all.commands() + one.commands());
    all.set_jobs(all.jobs() + one.jobs());
    all.set_tensors(all.tensors() + one.tensors());
    all.set_tensor_bytes(all.tensor_bytes() + one.tensor_bytes());
    all.set_published_models(all.published_models() + one.published_models());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(session.nodes->OnEach(session.call, ask));
  return DescribeHoldings(all);
}

}  // namespace gpuyard::cli
