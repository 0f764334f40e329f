#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/cpp/call.h"
#include "common/unique_fd.h"
#include "gpuyard/connect_options.h"

namespace gpuyard::internal {

// $GPUYARD_SERVER, or the program beside this one, or else its bare name, for the PATH.
std::string FindServerProgram();

// A `gpuyard-server --private` process. It ends with this object, or with this process.
class PrivateServer {
 public:
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(const LocalOptions& options,
                                                              const Call& call);
  // Runs one with --diagnose, and gives the JSON that it prints.
  static absl::StatusOr<std::string> Diagnose(const LocalOptions& options, const Call& call);

  PrivateServer(pid_t pid, UniqueFd input, UniqueFd output)
      : pid_(pid), input_(std::move(input)), output_(std::move(output)) {}
  ~PrivateServer();

  const std::string& address() const { return address_; }

 private:
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Launch(std::vector<std::string> words);
  // Gives the rest of the first line that starts with `prefix`. `log` gets all else that was read.
  absl::StatusOr<std::string> AwaitLine(std::string_view prefix, std::string& log,
                                        const Call& call);

  pid_t pid_;
  UniqueFd input_;   // The server exits when this closes.
  UniqueFd output_;  // Both its standard output and its standard error.
  std::string address_;
  std::jthread log_copier_;
};

}  // namespace gpuyard::internal
