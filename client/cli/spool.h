// A user's private files for one server's queue: the commands, their environments and their logs.
// A runner starts nothing but what it finds here, so nobody can use the server to run a program
// under another account.
//
//   added/BATCH           What one `queue add` stored. Its Nth command is the entry BATCH-N.
//   titles                A line for each entry, so that a listing reads one file.
//   runs/ENTRY.lock       Locked by the entry's supervisor.
//   runs/ENTRY.started    On the disk before the command starts, so that it never starts again.
//   runs/ENTRY.ended      How it ended, in case the server cannot be told.
//   logs/ID.log           Its output.
//   address, runner.lock, runner.log
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/process_identity.h"
#include "common/unique_fd.h"
#include "gpuyard/v1/commands.pb.h"

namespace gpuyard::cli {

struct SpooledCommand {
  std::string title;
  std::vector<std::string> words;
};

// Commands that were added together.
struct CommandBatch {
  std::string folder;
  std::vector<std::string> environment;
  mode_t umask = 0;
  bool numbers = false;
  std::vector<SpooledCommand> commands;
};

struct StartedCommand {
  ProcessIdentity process;
  std::chrono::system_clock::time_point time;
};

class Spool {
 public:
  // Makes its folders if need be. It fails if they belong to another user.
  static absl::StatusOr<Spool> Open(std::string_view queue_id);

  const std::string& queue_id() const { return queue_id_; }
  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path LogOf(int64_t id) const;
  std::filesystem::path runner_log() const { return folder_ / "runner.log"; }
  bool Exists() const;

  // Where the server was last found.
  std::string Address() const;
  absl::Status SetAddress(const std::string& address) const;

  // Gives the entries' names, once the commands are on the disk.
  absl::StatusOr<std::vector<std::string>> Add(const CommandBatch& batch) const;
  // For entries of one batch that the server has refused.
  void Discard(std::span<const std::string> entries) const;
  // The entries must be of one batch. The result has their commands only.
  absl::StatusOr<CommandBatch> Read(std::span<const std::string> entries) const;
  static std::string_view BatchOf(std::string_view entry);
  // By entry.
  std::unordered_map<std::string, std::string> Titles() const;

  // A lock lasts while any copy of its descriptor is open. It is invalid if another has the lock.
  absl::StatusOr<UniqueFd> TryLockRunner() const;
  absl::StatusOr<UniqueFd> TryLockEntry(const std::string& entry) const;

  // Fails with ALREADY_EXISTS the second time.
  absl::Status MarkStarted(const std::string& entry, const ProcessIdentity& process) const;
  absl::StatusOr<std::optional<StartedCommand>> Started(const std::string& entry) const;
  absl::Status MarkEnded(const std::string& entry, const v1::FinishCommandRequest& end) const;
  std::optional<v1::FinishCommandRequest> Ended(const std::string& entry) const;

  // True once a day.
  bool ClaimPruning() const;
  // Deletes the files of all other commands, unless they are so new that the list may lack them.
  void Prune(std::span<const v1::QueuedCommand> kept) const;

 private:
  Spool(std::string queue_id, std::filesystem::path folder)
      : queue_id_(std::move(queue_id)), folder_(std::move(folder)) {}

  absl::StatusOr<std::filesystem::path> RunFile(const std::string& entry, const char* ending) const;

  std::string queue_id_;
  std::filesystem::path folder_;
};

}  // namespace gpuyard::cli
