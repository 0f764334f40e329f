#include "client/cli/spool.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <set>

#include "client/cli/text_files.h"
#include "client/cpp/client_state.h"
#include "client/cpp/lease_messages.h"
#include "client/cpp/terminal_text.h"
#include "common/replace_file.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

constexpr size_t kMaxTitleBytes = 300;
constexpr std::chrono::hours kPruningAge(24);

absl::Status SpoolError(const std::filesystem::path& path, std::string_view cause) {
  return MakeError(absl::StatusCode::kFailedPrecondition, "SPOOL_UNUSABLE",
                   absl::StrCat("cannot use ", path.string(), " for queued commands: ", cause),
                   {{"path", path.string()}});
}

// Names come from the server, and must never lead out of the spool.
absl::Status CheckSpoolName(std::string_view name) {
  const auto allowed = [](char letter) { return absl::ascii_isxdigit(letter) || letter == '-'; };
  if (!name.empty() && std::ranges::all_of(name, allowed)) return absl::OkStatus();
  return InvalidArgument("INVALID_REQUEST", Quote(name) + " names nothing in a spool");
}

absl::StatusOr<UniqueFd> LockFile(const std::filesystem::path& path, int how) {
  UniqueFd file(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (file.valid() && flock(file.get(), how) == 0) return file;
  if (errno == EWOULDBLOCK) return UniqueFd();
  return SpoolError(path, absl::ErrnoToStatus(errno, "it cannot be locked").message());
}

// No word, variable or path can hold a zero byte, so that ends each field.
std::string BatchText(const CommandBatch& batch) {
  std::string text;
  const auto add = [&text](std::string_view key, std::string_view value) {
    absl::StrAppend(&text, key, "=", value, std::string_view("\0", 1));
  };
  add("folder", batch.folder);
  add("umask", absl::StrCat(batch.umask));
  if (batch.numbers) add("numbers", "");
  for (const std::string& variable : batch.environment) add("variable", variable);
  for (const SpooledCommand& command : batch.commands) {
    add("command", command.title);
    for (const std::string& word : command.words) add("word", word);
  }
  return text;
}

CommandBatch ParseBatch(std::string_view text) {
  CommandBatch batch;
  for (const std::string_view field : absl::StrSplit(text, absl::ByChar('\0'))) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(field, absl::MaxSplits('=', 1));
    const auto& [key, value] = parts;
    if (key == "folder") batch.folder = value;
    if (key == "umask" && !absl::SimpleAtoi(value, &batch.umask)) batch.umask = 077;
    if (key == "numbers") batch.numbers = true;
    if (key == "variable") batch.environment.emplace_back(value);
    if (key == "command") batch.commands.push_back({.title = std::string(value)});
    if (key == "word" && !batch.commands.empty()) batch.commands.back().words.emplace_back(value);
  }
  return batch;
}

bool IsOld(const std::filesystem::path& path) {
  std::error_code absent;
  const auto written = std::filesystem::last_write_time(path, absent);
  return absent || std::filesystem::file_time_type::clock::now() - written > kPruningAge;
}

void RemoveIf(const std::filesystem::path& folder,
              absl::FunctionRef<bool(const std::filesystem::path&)> unwanted) {
  std::error_code ignored;
  for (std::filesystem::directory_iterator file(folder, ignored), end; file != end;
       file.increment(ignored)) {
    if (unwanted(file->path())) unlink(file->path().c_str());
  }
}

}  // namespace

absl::StatusOr<Spool> Spool::Open(std::string_view queue_id) {
  RETURN_IF_ERROR(CheckSpoolName(queue_id));
  std::filesystem::path folder = internal::ClientStatePath("queue");
  if (!folder.is_absolute()) {
    return SpoolError("the state folder", "set HOME or XDG_STATE_HOME to an absolute path");
  }
  folder = (folder / queue_id).lexically_normal();
  const auto make = [](const std::filesystem::path& path) {
    if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return absl::OkStatus();
    return SpoolError(
        path, absl::StrCat(std::strerror(errno), "; set XDG_STATE_HOME to a folder of your own"));
  };
  // Under `sudo -E`, root would otherwise run what another user can write.
  const auto check = [](const std::filesystem::path& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || status.st_uid != geteuid()) {
      return SpoolError(path,
                        "it belongs to another user; set HOME or XDG_STATE_HOME to a folder "
                        "of your own");
    }
    if ((status.st_mode & 077) != 0 && chmod(path.c_str(), 0700) != 0) {
      return SpoolError(path, "it cannot be made private");
    }
    return absl::OkStatus();
  };
  std::filesystem::path above;
  for (const std::filesystem::path& part : folder.parent_path()) {
    above /= part;
    if (access(above.c_str(), F_OK) != 0) RETURN_IF_ERROR(make(above));
  }
  RETURN_IF_ERROR(check(above));
  RETURN_IF_ERROR(make(folder));
  RETURN_IF_ERROR(check(folder));
  for (const char* name : {"added", "runs", "logs"}) RETURN_IF_ERROR(make(folder / name));
  // The server tells spools apart by their paths, so each must have only one.
  std::error_code error;
  std::filesystem::path real = std::filesystem::canonical(folder, error);
  if (error) return SpoolError(folder, error.message());
  return Spool(std::string(queue_id), std::move(real));
}

std::filesystem::path Spool::LogOf(int64_t id) const {
  return folder_ / "logs" / absl::StrCat(id, ".log");
}

bool Spool::Exists() const { return access(folder_.c_str(), F_OK) == 0 || errno != ENOENT; }

std::string Spool::Address() const { return ReadTextFile(folder_ / "address").value_or(""); }

absl::Status Spool::SetAddress(const std::string& address) const {
  if (address == Address()) return absl::OkStatus();
  const absl::Status status = ReplaceFile(folder_ / "address", {address}, {.mode = 0600});
  return status.ok() ? status : SpoolError(folder_, status.message());
}

std::string_view Spool::BatchOf(std::string_view entry) { return entry.substr(0, entry.find('-')); }

absl::StatusOr<std::vector<std::string>> Spool::Add(const CommandBatch& batch) const {
  std::random_device random;
  const std::string name =
      absl::StrCat(absl::Hex(random(), absl::kZeroPad8), absl::Hex(random(), absl::kZeroPad8));
  RETURN_IF_ERROR(CreatePrivateFile(folder_ / "added" / name, BatchText(batch)));
  std::vector<std::string> entries;
  std::string lines;
  for (const SpooledCommand& command : batch.commands) {
    entries.push_back(absl::StrCat(name, "-", entries.size()));
    absl::StrAppend(&lines, entries.back(), " ",
                    internal::Printable(Abbreviate(command.title, kMaxTitleBytes)), "\n");
  }
  ASSIGN_OR_RETURN(const UniqueFd lock, LockFile(folder_ / "titles", LOCK_EX));
  if (write(lock.get(), lines.data(), lines.size()) != std::ssize(lines)) {
    Discard(entries);
    return SpoolError(folder_, "its disk is full");
  }
  return entries;
}

void Spool::Discard(std::span<const std::string> entries) const {
  if (!entries.empty()) unlink((folder_ / "added" / BatchOf(entries[0])).c_str());
}

absl::StatusOr<CommandBatch> Spool::Read(std::span<const std::string> entries) const {
  const std::string_view name = BatchOf(entries[0]);
  RETURN_IF_ERROR(CheckSpoolName(name));
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(folder_ / "added" / name));
  CommandBatch batch = ParseBatch(text);
  const std::vector<SpooledCommand> all = std::exchange(batch.commands, {});
  for (const std::string& entry : entries) {
    size_t index = 0;
    // Only one spelling counts, since another would have no mark of having started.
    if (!absl::SimpleAtoi(entry.substr(entry.find('-') + 1), &index) || index >= all.size() ||
        entry != absl::StrCat(name, "-", index) || all[index].words.empty()) {
      return MakeError(absl::StatusCode::kNotFound, "SPOOL_UNUSABLE",
                       "its text is missing from its user's spool; add it again");
    }
    batch.commands.push_back(all[index]);
  }
  return batch;
}

std::unordered_map<std::string, std::string> Spool::Titles() const {
  std::unordered_map<std::string, std::string> titles;
  std::ifstream file(folder_ / "titles");
  for (std::string line; std::getline(file, line);) {
    const size_t space = line.find(' ');
    if (space != std::string::npos) titles[line.substr(0, space)] = line.substr(space + 1);
  }
  return titles;
}

absl::StatusOr<std::filesystem::path> Spool::RunFile(const std::string& entry,
                                                     const char* ending) const {
  RETURN_IF_ERROR(CheckSpoolName(entry));
  return folder_ / "runs" / (entry + ending);
}

absl::StatusOr<UniqueFd> Spool::TryLockRunner() const {
  return LockFile(folder_ / "runner.lock", LOCK_EX | LOCK_NB);
}

absl::StatusOr<UniqueFd> Spool::TryLockEntry(const std::string& entry) const {
  ASSIGN_OR_RETURN(const std::filesystem::path path, RunFile(entry, ".lock"));
  return LockFile(path, LOCK_EX | LOCK_NB);
}

absl::Status Spool::MarkStarted(const std::string& entry, const ProcessIdentity& process) const {
  ASSIGN_OR_RETURN(const std::filesystem::path path, RunFile(entry, ".started"));
  v1::ProcessIdentity message;
  internal::WriteProcess(process, &message);
  return CreateFile(path, {message.SerializeAsString()}, {.mode = 0600, .sync = true});
}

absl::StatusOr<std::optional<StartedCommand>> Spool::Started(const std::string& entry) const {
  ASSIGN_OR_RETURN(const std::filesystem::path path, RunFile(entry, ".started"));
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT) return std::nullopt;
    return SpoolError(path, std::strerror(errno));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  v1::ProcessIdentity process;
  if (!process.ParseFromString(text)) process.Clear();
  return StartedCommand{
      {process.boot_id(), process.pid_namespace(), process.pid(), process.start_time()},
      std::chrono::system_clock::from_time_t(status.st_mtime)};
}

absl::Status Spool::MarkEnded(const std::string& entry, const v1::FinishCommandRequest& end) const {
  ASSIGN_OR_RETURN(const std::filesystem::path path, RunFile(entry, ".ended"));
  return ReplaceFile(path, {end.SerializeAsString()}, {.mode = 0600, .sync = true});
}

std::optional<v1::FinishCommandRequest> Spool::Ended(const std::string& entry) const {
  const absl::StatusOr<std::filesystem::path> path = RunFile(entry, ".ended");
  v1::FinishCommandRequest end;
  if (!path.ok() || !end.ParseFromString(ReadTextFile(*path).value_or(""))) return std::nullopt;
  return end.state().empty() ? std::nullopt : std::optional(end);
}

bool Spool::ClaimPruning() const {
  return IsOld(folder_ / "pruned") && ReplaceFile(folder_ / "pruned", {""}, {.mode = 0600}).ok();
}

void Spool::Prune(std::span<const v1::QueuedCommand> kept) const {
  std::set<std::string, std::less<>> names;
  for (const v1::QueuedCommand& command : kept) {
    names.emplace(BatchOf(command.spool_entry()));
    names.insert(LogOf(command.id()).filename());
  }
  const auto forgotten = [&](const std::filesystem::path& path) {
    return !names.contains(path.filename().string()) && IsOld(path);
  };
  RemoveIf(folder_ / "added", forgotten);
  RemoveIf(folder_ / "logs", forgotten);
  // The marks go only after their batch, so a command can never be found without its mark.
  const auto has_batch = [&](std::string_view entry) {
    return names.contains(BatchOf(entry)) ||
           access((folder_ / "added" / BatchOf(entry)).c_str(), F_OK) == 0 || errno != ENOENT;
  };
  RemoveIf(folder_ / "runs",
           [&](const std::filesystem::path& path) { return !has_batch(path.filename().string()); });

  const absl::StatusOr<UniqueFd> lock = LockFile(folder_ / "titles", LOCK_EX);
  if (!lock.ok()) return;
  const std::unordered_map<std::string, std::string> titles = Titles();
  std::string lines;
  size_t count = 0;
  for (const auto& [entry, title] : titles) {
    if (!has_batch(entry)) continue;
    absl::StrAppend(&lines, entry, " ", title, "\n");
    ++count;
  }
  if (count < titles.size()) OverwriteFile(folder_ / "titles", {lines}, false).IgnoreError();
}

}  // namespace gpuyard::cli
