// Files that several processes share.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>

#include "model/report.h"

namespace standin {

// Makes the file if need be, and holds its lock until destroyed or until the process dies.
class LockedFile {
 public:
  explicit LockedFile(const std::string& path)
      : fd_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (fd_ < 0) Die("cannot open " + path + ": " + std::strerror(errno));
    while (flock(fd_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  LockedFile(const LockedFile&) = delete;
  ~LockedFile() { close(fd_); }

  // A file that is still empty reads as T{}.
  template <typename T>
  T Read() const {
    T value{};
    return pread(fd_, &value, sizeof value, 0) == sizeof value ? value : T{};
  }

  template <typename T>
  void Write(const T& value) const {
    if (pwrite(fd_, &value, sizeof value, 0) != sizeof value) {
      Die(std::string("cannot write to the state folder: ") + std::strerror(errno));
    }
  }

 private:
  int fd_;
};

}  // namespace standin
