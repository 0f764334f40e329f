#include "client/cli/text_files.h"

#include <absl/strings/str_cat.h>

#include <cerrno>
#include <fstream>
#include <sstream>

#include "common/replace_file.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {

absl::Status CreatePrivateFile(const std::filesystem::path& path, std::string_view text) {
  return WithContext(CreateFile(path, {text}, {.mode = 0600, .sync = true}), path.string());
}

absl::Status WriteFolderOwnersFile(const std::filesystem::path& path, std::string_view text,
                                   const struct stat& folder) {
  const FileOptions options{.mode = 0600 | (folder.st_mode & S_IRGRP),
                            .owner = folder.st_uid,
                            .group = folder.st_gid,
                            .sync = true};
  return WithContext(ReplaceFile(path, {text}, options), path.string());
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
