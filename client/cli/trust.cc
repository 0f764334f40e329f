// gpuyard trust

#include "client/cpp/trust.h"

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/session.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

absl::Status Trust(const CommonFlags& common, const std::string& address) {
  if (common.local) {
    return InvalidArgument("INVALID_REQUEST", "a private server needs no trust; leave out --local");
  }
  const internal::Call call(common.timeout.value_or(ConnectOptions().connect_timeout),
                            StopOnInterrupt());
  ASSIGN_OR_RETURN(const std::vector<internal::ServerAccount> accounts,
                   internal::TrustServers(address.empty() ? common.address : address, call));
  Json trusted = Json::array();
  for (const internal::ServerAccount& it : accounts) {
    trusted.push_back({{"address", it.address}, {"account", it.uids}});
    if (common.json) continue;
    std::cout << "Accepted " << internal::Printable(internal::AccountText(it.uids))
              << " as the server at " << internal::Printable(it.address) << ".\n";
  }
  if (common.json) std::cout << Dump({{"trusted", trusted}}) << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddTrustCommand(Command program) {
  auto& address = program.Keep<std::string>();
  program
      .Add("trust", "Accept the account that now serves an address of this machine",
           [&address](const CommonFlags& common) { return Trust(common, address); })
      .Text("ADDRESS", "", address, "As for --address, which is the default")
      .NotEmpty();
}

}  // namespace gpuyard::cli
