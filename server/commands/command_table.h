// The commands that there are, each user's history, and their stored rows.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "server/commands/command_record.h"
#include "server/store/store.h"

namespace gpuyard::server {

class CommandTable {
 public:
  // A user's history holds this many commands, for this long after each has ended.
  static constexpr size_t kHistoryLength = 20'000;
  static constexpr std::chrono::days kHistoryAge{30};

  CommandTable(Executor& executor, Store& store) : executor_(executor), store_(store) {}

  std::map<int64_t, CommandRecord>& records() { return records_; }
  const std::map<int64_t, CommandRecord>& records() const { return records_; }
  CommandRecord* Find(int64_t id);
  const CommandRecord* FindEntry(const std::string& owner, const std::string& spool_entry) const;

  // For a command whose row is already stored.
  CommandRecord& Insert(CommandRecord command);
  // Call it once for a command that has just ended.
  void AddToHistory(const CommandRecord& command);
  void ForgetOldHistory(WallTime now);

  // Its row is written soon. After a failure it is written again with the next change.
  void MarkChanged(const CommandRecord& command);
  // `on_written` runs once all changes so far are on the disk.
  void Flush(Store::OnWritten on_written = nullptr);

 private:
  struct User {
    std::unordered_map<std::string, int64_t> by_entry;
    std::set<std::pair<WallTime, int64_t>> history;
  };

  void MarkChanged(int64_t id);

  Executor& executor_;
  Store& store_;
  std::map<int64_t, CommandRecord> records_;
  std::map<std::string, User> users_;
  std::set<int64_t> changed_;  // One that has no record is to be deleted.
  bool flush_posted_ = false;
};

}  // namespace gpuyard::server
