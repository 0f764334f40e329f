#include "client/cli/text_files.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "common/unique_fd.h"

namespace gpuyard::cli {
namespace {

absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view text,
                         const struct stat* folder) {
  std::string draft = path.string() + ".XXXXXX";
  const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  bool done = file.valid();
  if (done && folder != nullptr) {
    // Only root can give a file away, and only root needs to.
    done = (fchown(file.get(), folder->st_uid, folder->st_gid) == 0 || errno == EPERM) &&
           fchmod(file.get(), 0600 | (folder->st_mode & 0040)) == 0;
  }
  while (done && !text.empty()) {
    const ssize_t count = write(file.get(), text.data(), text.size());
    done = count > 0;
    text.remove_prefix(done ? count : 0);
  }
  if (done && fsync(file.get()) == 0 && rename(draft.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (file.valid()) unlink(draft.c_str());
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path.string()));
}

}  // namespace

absl::Status WritePrivateFile(const std::filesystem::path& path, std::string_view text) {
  return ReplaceFile(path, text, nullptr);
}

absl::Status WriteFolderOwnersFile(const std::filesystem::path& path, std::string_view text,
                                   const struct stat& folder) {
  return ReplaceFile(path, text, &folder);
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  const std::ifstream file(path);
  if (!file && errno != ENOENT) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path.string()));
  }
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

}  // namespace gpuyard::cli
