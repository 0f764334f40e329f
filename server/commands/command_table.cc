#include "server/commands/command_table.h"

#include "server/base/log.h"

namespace gpuyard::server {

CommandRecord* CommandTable::Find(int64_t id) {
  const auto found = records_.find(id);
  return found == records_.end() ? nullptr : &found->second;
}

const CommandRecord* CommandTable::FindEntry(const std::string& owner,
                                             const std::string& spool_entry) const {
  const auto user = users_.find(owner);
  if (user == users_.end()) return nullptr;
  const auto found = user->second.by_entry.find(spool_entry);
  return found == user->second.by_entry.end() ? nullptr : &records_.at(found->second);
}

CommandRecord& CommandTable::Insert(CommandRecord command) {
  const int64_t id = command.id;
  CommandRecord& inserted = records_.emplace_hint(records_.end(), id, std::move(command))->second;
  users_[inserted.owner].by_entry[inserted.spec.spool_entry] = id;
  if (inserted.ended()) AddToHistory(inserted);
  return inserted;
}

void CommandTable::AddToHistory(const CommandRecord& command) {
  users_[command.owner].history.emplace(command.end_time.value_or(WallTime()), command.id);
}

void CommandTable::ForgetOldHistory(WallTime now) {
  for (auto& [name, user] : users_) {
    auto& history = user.history;
    while (history.size() > kHistoryLength ||
           (!history.empty() && now - history.begin()->first > kHistoryAge)) {
      const int64_t id = history.begin()->second;
      history.erase(history.begin());
      user.by_entry.erase(records_.at(id).spec.spool_entry);
      records_.erase(id);
      MarkChanged(id);
    }
  }
}

void CommandTable::MarkChanged(const CommandRecord& command) { MarkChanged(command.id); }

void CommandTable::MarkChanged(int64_t id) {
  changed_.insert(id);
  if (std::exchange(flush_posted_, true)) return;
  executor_.Post([this] {
    flush_posted_ = false;
    if (!changed_.empty()) Flush();
  });
}

void CommandTable::Flush(Store::OnWritten on_written) {
  std::vector<Statement> statements;
  statements.reserve(changed_.size());
  for (const int64_t id : changed_) {
    const CommandRecord* command = Find(id);
    statements.push_back(command == nullptr ? ForgetCommand(id) : SaveCommand(*command));
  }
  store_.Write(std::move(statements),
               [this, ids = std::exchange(changed_, {}),
                on_written = std::move(on_written)](const absl::Status& status) mutable {
                 if (!status.ok()) {
                   LogWarning(status.message());
                   changed_.merge(ids);
                 }
                 if (on_written != nullptr) on_written(status);
               });
}

}  // namespace gpuyard::server
