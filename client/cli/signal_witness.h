#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <csignal>
#include <memory>

#include "common/unique_fd.h"

namespace gpuyard::cli {

// A signal does not say whether it was sent to one process or to its whole group, as Ctrl-C and
// `kill %1` are. This is an idle process in the same group, which gets only the second kind.
class SignalWitness {
 public:
  // Call it with signals blocked, and before any thread starts. The process ends with this object.
  static absl::StatusOr<std::unique_ptr<SignalWitness>> Start();

  SignalWitness(pid_t pid, UniqueFd socket) : pid_(pid), socket_(std::move(socket)) {}
  ~SignalWitness();

  // True if the witness has had this signal from the same sender since it was last asked.
  bool AlsoGot(const siginfo_t& signal) const;

 private:
  pid_t pid_;
  UniqueFd socket_;
};

// Takes the signal if it is pending, as only a blocked one can be.
bool TakePendingSignal(int number, siginfo_t* signal);

}  // namespace gpuyard::cli
