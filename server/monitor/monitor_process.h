#pragma once

#include <filesystem>

#include "server/base/connection.h"
#include "server/protocol/samples.h"

namespace gpuyard::server {

// The child that loads NVML. It starts when first asked, and again after it has died or hung.
// Use it only from the loop's actions. It must last as long as the server.
class MonitorProcess {
 public:
  MonitorProcess(EventLoop& loop, const std::filesystem::path& worker_program,
                 const std::vector<std::string>& uuids, std::function<void(GpuSample)> on_sample);

  // Rounds count up from 1. The question is lost if no child can run now.
  void Ask(uint64_t round);

  // Why the last child ended or did not start, until a new one has answered.
  const std::string& trouble() const { return trouble_; }

 private:
  absl::Status Start();
  bool Read(std::string_view& bytes);
  void Kill();
  void OnExit();

  EventLoop& loop_;
  std::vector<std::string> arguments_;
  const std::function<void(GpuSample)> on_sample_;
  pid_t pid_ = 0;
  std::unique_ptr<Connection> connection_;
  Clock::time_point next_start_;
  bool has_answered_ = false;
  std::optional<Clock::time_point> unanswered_since_;
  uint64_t last_round_ = 0;
  std::string trouble_;
};

}  // namespace gpuyard::server
