#pragma once

#include <absl/strings/str_cat.h>
#include <sys/mman.h>
#include <unistd.h>

namespace gpuyard::server {

// LLVM's OpenMP makes a file in /dev/shm as it loads, and only an orderly exit removes it. A worker
// removes its own at once, and the server removes that of a worker that was killed before it could.
inline void RemoveOpenMpFile(pid_t pid) {
  shm_unlink(absl::StrCat("/__KMP_REGISTERED_LIB_", pid, "_", getuid()).c_str());
}

}  // namespace gpuyard::server
