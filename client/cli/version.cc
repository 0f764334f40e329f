// gpuyard version

#include "client/cli/version.h"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <iostream>
#include <set>

#include "client/cli/commands.h"
#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cli/status_json.h"
#include "client/cpp/messages.h"
#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

absl::Status ShowVersions(const CommonFlags& common) {
  if (!common.json) std::cout << "gpuyard " GPUYARD_VERSION "\n" << std::flush;
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  const std::vector<ServerInfo> servers = session.nodes->Describe(session.call);
  if (common.json) {
    std::cout << Dump({{"version", GPUYARD_VERSION},
                       {"servers", ServersJson(servers)},
                       {"findings", MessagesJson(VersionMismatches(servers))}})
              << '\n';
    return absl::OkStatus();
  }
  for (const ServerInfo& it : servers) {
    std::cout << internal::Printable(it.state == "unreachable"
                                         ? absl::StrCat("no answer from ", it.address)
                                         : absl::StrCat("gpuyard-server ", it.version, " at ",
                                                        it.address, ", where you are ", it.user,
                                                        " (", it.role, ")"))
              << '\n';
  }
  std::cout << internal::ToEach(VersionMismatches(servers), internal::ToFinding);
  return absl::OkStatus();
}

}  // namespace

std::vector<v1::Finding> VersionMismatches(const std::vector<ServerInfo>& servers) {
  std::set<std::string> seen = {"", GPUYARD_VERSION};
  std::vector<v1::Finding> findings;
  for (const ServerInfo& server : servers) {
    if (!seen.insert(server.version).second) continue;
    const bool older = strverscmp(server.version.c_str(), GPUYARD_VERSION) < 0;
    findings.push_back(internal::ToMessage(
        {"version_mismatch", older ? "warning" : "note", "",
         absl::StrCat("the server at ", server.address, " is version ", server.version,
                      " and this program is " GPUYARD_VERSION ", so ",
                      older ? "the server refuses newer calls and ignores newer options"
                            : "all that this program does works, but it lacks what is newer"),
         older ? "Upgrade the server, or restart it if that has been done."
               : "Upgrade this program."}));
  }
  return findings;
}

void AddVersionCommand(Command program) {
  program.Add("version", "Compare this program's version with the server's", ShowVersions);
}

}  // namespace gpuyard::cli
