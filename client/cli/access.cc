// gpuyard access

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <iostream>

#include "client/cli/access_folder.h"
#include "client/cli/commands.h"
#include "client/cli/holdings.h"
#include "client/cli/session.h"
#include "client/cli/text_files.h"
#include "client/cpp/address.h"
#include "client/cpp/terminal_text.h"
#include "common/state_folder.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr char kPackagedFolder[] = "/etc/gpuyard/access";
constexpr int kTlsPort = 7461;

struct AccessFlags {
  std::string folder;
  std::string user;
  std::string role = "user";
  std::string server;
  std::string output;
  bool certificate = false;
};

absl::StatusOr<AccessFolder> OpenAccessFolder(const AccessFlags& flags) {
  if (!flags.folder.empty()) return AccessFolder::Open(flags.folder);
  if (access(kPackagedFolder, F_OK) == 0) return AccessFolder::Open(kPackagedFolder);
  if (DefaultStateFolder().empty()) return absl::InvalidArgumentError("give --access-dir");
  return AccessFolder::Open(DefaultStateFolder() / "access");
}

std::string OwnAddress() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return absl::StrCat(name.data(), ":", kTlsPort);
}

// Before there is a token that nobody could get.
absl::Status CheckOutput(const std::filesystem::path& path) {
  if (path.extension() != ".json") {
    return InvalidArgument("INVALID_REQUEST", "a connection file's name must end in .json");
  }
  if (struct stat facts{}; lstat(path.c_str(), &facts) == 0) {
    return absl::AlreadyExistsError(
        absl::StrCat(path.string(), " exists; remove it, or choose another with --output"));
  }
  if (access((path.has_parent_path() ? path.parent_path() : ".").c_str(), W_OK) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path.string()));
}

// The server may well read another folder, and then a change would only seem to work.
absl::StatusOr<AccessFolder> OpenAndName(const AccessFlags& flags) {
  ASSIGN_OR_RETURN(AccessFolder folder, OpenAccessFolder(flags));
  if (flags.folder.empty()) {
    Say("note", absl::StrCat("using the access folder ", folder.path().string(),
                             "; if the server reads another, pass --access-dir"));
  }
  return folder;
}

absl::Status AddUser(const CommonFlags& common, const AccessFlags& flags) {
  RETURN_IF_ERROR(CheckUserName(flags.user));
  ASSIGN_OR_RETURN(const Role role, ParseRole(flags.role));
  const std::string server = flags.server.empty() ? OwnAddress() : flags.server;
  RETURN_IF_ERROR(internal::CheckAddressForm(server));
  const std::string output = flags.output.empty() ? flags.user + ".json" : flags.output;
  RETURN_IF_ERROR(CheckOutput(output));
  ASSIGN_OR_RETURN(const AccessFolder folder, OpenAndName(flags));
  ASSIGN_OR_RETURN(const Json credentials, folder.Add(flags.user, role, !flags.certificate));
  Json file = {{"addresses", std::vector<std::string>(absl::StrSplit(server, ','))}};
  file.update(credentials);
  RETURN_IF_ERROR(CreatePrivateFile(output, file.dump(2) + "\n"));
  if (common.json) {
    std::cout << Dump({{"user", flags.user}, {"role", flags.role}, {"file", output}}) << '\n';
    return absl::OkStatus();
  }
  std::cout
      << "Wrote " << internal::Printable(output) << ", with which " << flags.user
      << " has the role " << flags.role << " at " << server << ".\n"
      << (flags.certificate
              ? "Add their client_certificate and client_key to it.\n"
              : "It holds the only copy of the token, so hand it over as you would a password.\n");
  return absl::OkStatus();
}

absl::Status ListUsers(const CommonFlags& common, const AccessFlags& flags) {
  ASSIGN_OR_RETURN(const AccessFolder folder, OpenAndName(flags));
  ASSIGN_OR_RETURN(const UsersFile users, folder.Users());
  for (const std::string& mistake : users.mistakes) Say("warning", mistake);
  Json list = Json::array();
  internal::Table table({"USER", "ROLE", "PROOF"});
  for (const UserEntry& entry : users.entries) {
    const std::string role(RoleName(entry.role));
    const char* proof = entry.token_digest.empty() ? "certificate" : "token";
    list.push_back({{"user", entry.user}, {"role", role}, {"proof", proof}});
    table.AddRow({entry.user, role, proof});
  }
  if (common.json) {
    std::cout << Dump({{"users", list}}) << '\n';
  } else {
    std::cout << (list.empty() ? "There are no users.\n" : "") << table;
  }
  return absl::OkStatus();
}

absl::Status RemoveUser(const CommonFlags& common, const AccessFlags& flags) {
  ASSIGN_OR_RETURN(const AccessFolder folder, OpenAndName(flags));
  ASSIGN_OR_RETURN(const int removed, folder.Remove(flags.user));
  if (removed == 0) {
    return absl::NotFoundError(
        absl::StrCat("there is no user ", Quote(flags.user), "; see `gpuyard access list`"));
  }
  const absl::StatusOr<Holdings> holdings = AskForHoldings(common, flags.user);
  if (common.json) {
    std::cout << Dump({{"user", flags.user},
                       {"removed", removed},
                       {"holdings", holdings.ok() ? holdings->json : Json()}})
              << '\n';
  } else {
    std::cout << "Removed " << flags.user << ".\n";
    if (holdings.ok()) {
      std::cout << flags.user
                << (holdings->text.empty() ? " holds nothing on the server" : " still holds ")
                << internal::Printable(holdings->text) << ".\n"
                << (holdings->has_leases ? "`gpuyard lease release ID` ends a lease or a booking.\n"
                                         : "");
    }
  }
  if (!holdings.ok()) {
    Say("note", absl::StrCat("the server did not say what ", flags.user,
                             " still holds: ", holdings.status().message()));
  }
  return absl::OkStatus();
}

}  // namespace

void AddAccessCommands(Command program) {
  auto& flags = program.Keep<AccessFlags>();
  const Command group = program.Add("access", "Say who may call the server from other machines");
  const auto declare = [&](const char* name, const char* description, auto* action) {
    const Command command =
        group.Add(name, description,
                  [&flags, action](const CommonFlags& common) { return action(common, flags); });
    command
        .Text("--access-dir", "DIR", flags.folder,
              "The server's (default: /etc/gpuyard/access, or else access in the state folder)")
        .NotEmpty();
    return command;
  };
  const Command add = declare("add", "Make a token, and write a connection file", AddUser);
  add.Text("USER", "", flags.user, "A local user's name makes them that same user").Required();
  add.Text("--role", "viewer|user|admin", flags.role, "What they may do (default: user)")
      .OneOf({"viewer", "user", "admin"});
  add.Text("--server", "ADDR", flags.server,
           "Where they reach the server (default: this host, port 7461)");
  add.Text("--output", "FILE", flags.output, "The connection file (default: USER.json)");
  add.Switch("--certificate", flags.certificate,
             "Accept their client certificate, and make no token");
  declare("list", "List the users", ListUsers);
  declare("remove", "Revoke all of a user's tokens and certificates", RemoveUser)
      .Text("USER", "", flags.user, "Their name")
      .Required();
}

}  // namespace gpuyard::cli
