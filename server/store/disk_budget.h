#pragma once

#include <absl/status/status.h>

#include <filesystem>
#include <map>
#include <string>

#include "server/base/executor.h"

namespace gpuyard::server {

// Counts what one kind of stored data takes of the disk, by owner, against a cap.
class DiskBudget {
 public:
  struct Terms {
    const char* contents;  // Such as "named tensors".
    const char* flag;      // The one that sets the cap.
    const char* limit;     // For an error's `limit` field.
    const char* remedy;    // How to make room.
  };

  DiskBudget(const Terms& terms, int64_t cap, std::filesystem::path state_folder)
      : terms_(terms), cap_(cap), state_folder_(std::move(state_folder)) {}

  // Negative bytes are given back. What several users share has an empty owner.
  void Add(const std::string& owner, int64_t bytes);
  // Gives DISK_FULL if `bytes` more would pass the cap.
  absl::Status CheckRoom(int64_t bytes);

  bool has_room() const;
  // Whether the data nearly fills its cap or the disk, or still leaves no room for something
  // that was refused lately.
  bool is_tight() const;
  // Such as "named tensors take 3 GiB of the 4 GiB allowed (--tensor-disk): ann 2 GiB, bo 1 GiB".
  std::string Describe() const;
  const char* remedy() const { return terms_.remedy; }

 private:
  const Terms terms_;
  const int64_t cap_;
  const std::filesystem::path state_folder_;
  int64_t used_ = 0;
  std::map<std::string, int64_t> used_by_owner_;
  int64_t refused_bytes_ = 0;
  Clock::time_point refusal_time_;
};

}  // namespace gpuyard::server
